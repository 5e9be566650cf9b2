"""The names and limits of the key-value API, which is Fission's with additions."""

PATH = "/v1/state"
VERSION_HEADER = "X-Fission-State-Version"
TTL_HEADER = "X-Fission-State-TTL"
NAMESPACE_HEADER, KEYSPACE_HEADER = "X-Fission-State-Namespace", "X-Fission-State-Keyspace"

URL_VARIABLE, TOKEN_PATH_VARIABLE = "FISSION_STATE_URL", "FISSION_STATE_TOKEN_PATH"
TOKEN_FILE = ".fission-state-token"  # in the folder that holds the code
POD_PORT = 8893

SCRIPTS_KEYSPACE = "_scripts"  # of code that runs in no function. No function can name it
MAX_KEY_BYTES = 1024
MAX_BATCH = 100
