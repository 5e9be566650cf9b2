"""The manifests of the PostgreSQL server that the `Database` component runs."""

from fissile.model.schema.fields import Json
from fissile.settings.router import ROUTER
from fissile_pulumi.manifests import network, secrets, workloads
from fissile_pulumi.manifests.role import Service, role_selector
from fissile_pulumi.settings.foundation import FoundationArgs

NAME, PORT = "postgres", 5432
IMAGE = "docker.io/library/postgres:17.7-bookworm"
FOLDER = "/var/lib/postgresql/data"
USER = DATABASE = "fissile"

# Not the image's entry point. That would make the routers' user a superuser, keep a folder that was half made when the
# pod stopped, and go on with the old password after the Secret has changed.
_START = f"""set -eu
echo "postgres:x:`id -u`:`id -g`::/tmp:/bin/false" > /tmp/passwd
echo "postgres:x:`id -g`:" > /tmp/group
as_postgres() {{ LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=/tmp/passwd NSS_WRAPPER_GROUP=/tmp/group "$@"; }}
sql() {{
  as_postgres postgres --single -D "$1" -c exit_on_error=on -c log_min_error_statement=panic postgres > /dev/null
}}
if [ ! -e "$PGDATA" ]; then
  rm -rf "$PGDATA.new"
  as_postgres initdb -D "$PGDATA.new" -U postgres -E UTF8 --locale=C --data-checksums --auth=trust
  printf '%s\\n' 'local all all trust' 'host {DATABASE} {USER} all scram-sha-256' > "$PGDATA.new/pg_hba.conf"
  printf '%s\\n' 'CREATE ROLE {USER} LOGIN' 'CREATE DATABASE {DATABASE} OWNER {USER}' | sql "$PGDATA.new"
  sync
  mv "$PGDATA.new" "$PGDATA"
fi
chmod 700 "$PGDATA"
export PG_GRANDPARENT_PID=1  # a crash leaves a lock file that names this process, which is not a second server
echo "ALTER ROLE {USER} PASSWORD '$PASSWORD'" | sql "$PGDATA"
exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp -c max_connections=400 \\
  -c log_min_error_statement=panic -c log_error_verbosity=terse -c log_checkpoints=off
"""
_IS_READY = {"exec": {"command": ["pg_isready", "--quiet"]}, "timeoutSeconds": 5}


def access(install: FoundationArgs) -> list[Json]:
    """Its Service, and the policy that opens it to the routers alone."""
    service = Service(name=NAME, port=PORT, target=PORT, open_to="platform", type="ClusterIP")
    made = network.service(install, NAME, service)
    made["spec"]["ports"][0]["name"] = "tcp-postgres"  # by which Istio knows that it is not HTTP
    routers = [network.peer(role_selector(ROUTER.name), install.namespace)]
    policy = network.opening(install.namespace, NAME, workloads.selector(NAME), PORT, routers)
    return [made, policy] if install.network_policy.enabled else [made]


def server(install: FoundationArgs, image: str | None, resources: Json, claim: str, secret: str) -> Json:
    # With the last three, `kubectl exec` can run psql and pg_dump as they are.
    variables = {"PGDATA": f"{FOLDER}/pgdata", "PGHOST": "/tmp", "PGUSER": "postgres", "PGDATABASE": DATABASE}
    container = {
        "name": NAME,
        "image": image or install.images.third_party(IMAGE),
        "command": ["sh", "-c", _START],
        "env": [
            *({"name": name, "value": value} for name, value in variables.items()),
            secrets.variable("PASSWORD", secret, "password"),
        ],
        "ports": [{"containerPort": PORT}],
        "volumeMounts": [{"name": "data", "mountPath": FOLDER}, {"name": "tmp", "mountPath": "/tmp"}],
        "resources": resources,
        "securityContext": workloads.CONTAINER_SECURITY,
        # SIGTERM would have it wait for the routers to disconnect.
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "kill -INT 1"]}}},
        # With no liveness probe, a long recovery is never cut short.
        "readinessProbe": {**_IS_READY, "periodSeconds": 2, "failureThreshold": 5},
    }
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}, {"name": "tmp", "emptyDir": {}}],
    }
    return workloads.third_party_server(install, NAME, pod)
