"""Every limit that a caller can meet."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

MAX_KEY_BYTES = 512
MAX_VALUE_BYTES = MIB
MAX_NESTING = 64
MAX_NUMBER_DIGITS = 1000
MAX_BODY_BYTES = 8 * MIB
MAX_HEADER_BYTES = 64 * KIB
MAX_HEADERS = 200
MAX_KEYS_PER_REVISION = 10_000
MAX_COMMENT_CHARS = 2000
MAX_NAME_CHARS = 150
MAX_IDEMPOTENCY_KEY_CHARS = 255
MAX_PREFIXES = 200
MAX_LOOKUP_KEYS = 1000
MAX_SCHEMA_BYTES = 256 * KIB
# Of checking one value against one schema.
MAX_CHECK_S = 3
MAX_CHECK_BYTES = 256 * MIB
MAX_APPROVALS = 10
MAX_OPEN_PROPOSALS = 1000
MAX_OPEN_PROPOSAL_BYTES = 64 * MIB
MAX_OPEN_PROPOSALS_EACH = 100
MAX_RUNNING_CANARIES = 50
MAX_RUNNING_CANARIES_EACH = 20
# Of one canary: its steps together, their number, and its keys.
MAX_CANARY_S = 7 * 86_400
MAX_CANARY_STEPS = 10
MAX_CANARY_KEYS = 100
MAX_SLOWDOWN = 1000
# Of one canary, for each guard. Beyond that, the leader counts a sample of them.
MAX_REMEMBERED_VISITORS = 2000
# In one worker, or hanging at once. That is more than the samples of all steps come to.
MAX_FAILED_VISITORS = 50_000
# In one report of an application.
MAX_REPORTED_VISITORS = 200
MAX_REPORTED_REJECTIONS = 50
MAX_REPORTED_DEATHS = 50
MAX_REPORTED_CHARS = 500
MAX_WORKERS = 50_000
# Of all running builds together, and those whose reads are recorded.
MAX_DECLARED_KEYS = 500_000
MAX_TRACKED_KEYS = 50_000
# How many more keys imports may remember than the cluster has. Past it, deleted keys are forgotten.
MAX_SPARE_IMPORT_RECORDS = 10_000
# How many files an imported key remembers besides the last.
MAX_OVERRIDDEN_FILES = 3
MAX_TTL_S = 10 * 365 * 86_400
MAX_REVISION = 2**48

DEFAULT_PAGE_ITEMS = 1000
MAX_PAGE_ITEMS = 10_000
MAX_PAGE_BYTES = 8 * MIB

MAX_WEBHOOKS = 32
MAX_WEBHOOK_URL_CHARS = 2000
# Of the new and previous values in one event.
MAX_WEBHOOK_VALUE_BYTES = 2 * MAX_VALUE_BYTES
# Events other than changes to keys that wait, for all webhooks together.
MAX_WEBHOOK_NOTICES = 5000
WEBHOOK_TIMEOUT_S = 15

# Of one node, for all its callers together.
MAX_CONNECTIONS = 20_000
MAX_HELD_INPUT_BYTES = 128 * MIB
# Less than the driver lets wait, so that small writes still find room there.
MAX_HELD_BODY_BYTES = 3 * MAX_BODY_BYTES
MAX_HELD_REPLY_BYTES = 128 * MIB
# A longer reply is sent in pieces of this size, and counts as held until its reader has it.
PIECE_BYTES = 16 * KIB

# Leaves half a second of the promised five for the reply.
REQUEST_TIMEOUT_S = 4.5

DEFAULT_LIVE_QUOTA_BYTES = GIB
DEFAULT_HISTORY_QUOTA_BYTES = 8 * GIB
DEFAULT_DISK_RESERVE_BYTES = 256 * MIB

MAX_RULES = 100
MAX_RULE_CONDITIONS = 20
# For `starts_with`, `ends_with` and `contains`, which try each one. A list of values has no such limit.
MAX_RULE_TEXTS = 100
# The body of a request to evaluate flags.
MAX_CONTEXT_BYTES = 16 * KIB

MIN_LOCK_TTL_S = 1
MAX_LOCK_TTL_S = 300
MAX_LOCK_WAIT_S = 4
MAX_LOCK_WAITERS = 1000
# Held locks, waiters and the records of `once`, together.
MAX_LOCK_CLAIMS_PER_ACCOUNT = 10_000
MAX_LOCK_CLAIMS = 50_000
