"""The service's limits, with their units. docs/service.md lists those that callers can meet."""

BODY_MIB = 16  # the default of --max-body-mib
SMALL_BODY_BYTES = 64 * 1024  # a longer body's token is checked before it is read too, which counts as a call
CALLS_PER_SECOND = 1_000  # the default of --rate-limit: of one principal, in all workers together
BURST_SECONDS = 2  # a principal may save up this many seconds of calls
RATE_LIMITED_PRINCIPALS = 2**17  # the most token buckets kept
CALL_BYTES = 16 * 1024  # of a body, count as one call towards the rate
CALL_SECONDS = 0.02  # and so does this much processor time. A call that has used more is heavy.

WORKER_THREADS = 64
CALLER_THREADS = 16  # of those, for the calls of one token
LARGE_CALLS = 4  # under way at once with a body that is not small; they are heavy from the start
TURN_SECONDS = 0.025  # the longest that a call keeps others from starting
GATHER_SECONDS = 0.001  # that a commit to SQLite waits for each queued caller; a call takes longer
GATHERED_CALLERS = 12  # the most that it waits for
HEAVY_SHARE = 1 / 3  # of the time, for all heavy calls together while there are light ones
SLICE_SECONDS = 0.005  # that a heavy call runs before it gives way
HEAVY_TURN_SECONDS = 0.5  # the longest that a heavy call keeps other heavy ones from running
LIGHT_CALL_SECONDS = 0.1  # the longest that heavy calls rest for a light one that is under way
LINGER_SECONDS = 0.02  # and how long they rest after it, in case its caller has another
WAITING_CALLS = 1_024  # calls that may queue for a thread; further ones are refused
KEY_CHARS = 255  # an Idempotency-Key
TOKEN_LIFETIME = "P90D"  # the default of --ttl
READY_SECONDS = 1  # how long a probe reuses its last answer
READY_WAIT_SECONDS = 5  # a probe fails if its check takes longer
DRAIN_SECONDS = 25  # the default of --drain-seconds; Kubernetes kills after 30
KEEP_ALIVE_SECONDS = 75  # longer than common proxies keep an idle connection

WORKERS = 256
RESTART_SECONDS = 1  # between two starts of one worker
SILENT_SECONDS = 3  # a worker whose event loop has stood still for so long is given no new connection
STUCK_SECONDS = 60  # and after so long it is replaced
CLOSING_SECONDS = 15  # that a worker has after --drain-seconds to close its store, before it is killed
TURNSTILE_SECONDS = 1  # that a worker waits to be woken for its commit to SQLite
METER_ROWS = 2_048  # of one worker; the routes, operations and statuses make about 400
SHARED_HITS = 2**18  # places for the hits that any worker has lately given

JWT_CHARS = 16 * 1024
JWT_LEEWAY_SECONDS = 30
JWKS_BYTES = 1024 * 1024
JWKS_SECONDS = 300  # until the keys are fetched again
JWKS_RETRY_SECONDS = 5  # between fetches that an unknown key or a failure prompts
JWKS_TIMEOUT_SECONDS = 5

CLIENT_SECONDS = 120  # how long the client waits for an answer, by default
LONGEST_CLIENT_SECONDS = 86_400
CONNECT_SECONDS = 10
CLIENT_PAGE_ITEMS = 256
