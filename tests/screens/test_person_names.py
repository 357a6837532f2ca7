import subprocess
import sys
from importlib.util import find_spec

import pytest

from memwarden.model.limits import NAMES_PIECE_CHARS
from memwarden.screens.findings import Screen, redact
from memwarden.screens.scan import scan

PERSONAL = [Screen.PERSONAL_DATA]
needs_presidio = pytest.mark.skipif(not find_spec("presidio_analyzer"), reason="needs the presidio extra")
needs_model = pytest.mark.skipif(not find_spec("en_core_web_sm"), reason="needs spaCy's en_core_web_sm")


@needs_presidio
@needs_model
def test_names_are_found_only_when_asked_for():
    text = "🔥 \ud800 Yesterday I met Sarah Miller in Porto. Write to sm@example.org."
    cleaned = redact(text, scan(text, PERSONAL, names=True))
    assert cleaned == "🔥 \ud800 Yesterday I met [redacted: name] in Porto. Write to [redacted: email]."
    assert scan(cleaned, PERSONAL, names=True) == []
    assert [finding.kind for finding in scan(text, PERSONAL)] == ["email"]
    assert scan(text, [Screen.SECRETS], names=True) == []


@needs_presidio
@needs_model
def test_a_name_is_found_where_a_long_text_is_cut():
    text = ("it rained all day. " * 2_000)[: NAMES_PIECE_CHARS - 15] + ". I met Sarah Miller there."
    assert [text[finding.start : finding.end] for finding in scan(text, PERSONAL, names=True)] == ["Sarah Miller"]


@pytest.mark.parametrize(
    ("absent", "fix"),
    [
        (["presidio_analyzer"], "pip install '.[presidio]'"),
        pytest.param(
            [f"en_core_web_{size}" for size in ("sm", "md", "lg")], "model. Run: python", marks=needs_presidio
        ),
    ],
)
def test_names_fail_closed_and_say_what_to_install(absent, fix):
    code = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
from memwarden import Unavailable
from memwarden.screens.person_names import require_names
from memwarden.screens.scan import scan
for call in require_names, lambda: scan("", ["personal_data"], names=True):
    try:
        call()
    except Unavailable as error:
        print(error)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.count(fix) == 2
