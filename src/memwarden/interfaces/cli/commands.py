"""Every command. Importing a module of commands registers them; each loads what it needs only when it runs."""

from memwarden.interfaces.cli import (  # noqa: F401
    assurance_commands,
    coding_agent_commands,
    completion,
    console_commands,
    demo,
    knowledge_commands,
    log_commands,
    maintenance_commands,
    maqs_commands,
    mcp_commands,
    memory_commands,
    move_commands,
    policy_approval,
    policy_checks,
    privacy_commands,
    retention_commands,
    review_commands,
    serve_commands,
    store_commands,
    sync_commands,
    transfer_commands,
)
from memwarden.interfaces.cli.app import app as app
from memwarden.interfaces.cli.shortcut import command_place


def keep_only_the_command(arguments: list[str]) -> None:
    """Typer builds every registered command before it reads the line, and each one delays the start."""
    arguments = arguments[command_place(arguments) :]
    commands = [command for command in app.registered_commands if [command.name] == arguments[:1]]
    groups = [group for group in app.registered_groups if [group.name] == arguments[:1]]
    if commands or groups:
        app.registered_commands, app.registered_groups = commands, groups
