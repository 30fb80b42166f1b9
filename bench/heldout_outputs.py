"""Eighty tool outputs that contain secrets, written without sight of the detection rules.

A template marks each secret as `«KIND»`, where KIND is a key of `VALUE_GENERATORS`. The values are generated
from a seed, so this file contains none.
"""

import base64
import random
import re
import string
import uuid
from collections.abc import Callable
from urllib.parse import quote

ALPHANUMERIC = string.ascii_letters + string.digits
BASE32 = string.ascii_uppercase + "234567"
WORDS = ["amber", "basalt", "cobalt", "drizzle", "ember", "fjord", "gravel", "heron", "indigo", "juniper", "kelp"]
MARKER = re.compile(r"«(\w+)»")


def draw_characters(rng: random.Random, length: int, alphabet: str = ALPHANUMERIC) -> str:
    return "".join(rng.choices(alphabet, k=length))


def draw_password(rng: random.Random, length: int, symbols: str = "") -> str:
    """Return `length` characters that include both cases, a digit and, if `symbols` is given, two of them."""
    required = [rng.choice(string.ascii_uppercase), rng.choice(string.digits)]
    required += rng.choices(symbols, k=2) if symbols else []
    middle = required + rng.choices(ALPHANUMERIC, k=length - len(required) - 2)
    rng.shuffle(middle)
    return rng.choice(string.ascii_lowercase) + "".join(middle) + rng.choice(ALPHANUMERIC)


def encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def draw_base64(rng: random.Random, byte_count: int) -> str:
    return base64.b64encode(rng.randbytes(byte_count)).decode()


def draw_jwt(rng: random.Random) -> str:
    parts = [b'{"alg":"HS256","typ":"JWT"}', b'{"sub":"%d"}' % rng.getrandbits(40), rng.randbytes(32)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


VALUE_GENERATORS: dict[str, Callable[[random.Random], str]] = {
    "password": lambda rng: draw_password(rng, rng.randint(12, 20)),
    "short": lambda rng: draw_password(rng, 8),
    "symbols": lambda rng: draw_password(rng, 18, "!#%^*+~?"),
    "human": lambda rng: f"{rng.choice(WORDS).title()}{rng.choice(WORDS).title()}{rng.randint(10, 2030)}!",
    "phrase": lambda rng: " ".join(rng.sample(WORDS, 4)),
    "hyphenated": lambda rng: "-".join(rng.sample(WORDS, 4)),
    "percent": lambda rng: quote(draw_password(rng, 16, "@/:#"), safe=""),
    "encoded": lambda rng: encode_base64(draw_password(rng, 16)),
    "basic": lambda rng: encode_base64("deploy:" + draw_password(rng, 16)),
    "hex32": lambda rng: rng.randbytes(16).hex(),
    "hex40": lambda rng: rng.randbytes(20).hex(),
    "hex64": lambda rng: rng.randbytes(32).hex(),
    "token": lambda rng: draw_password(rng, 40),
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    "key30": lambda rng: draw_base64(rng, 30),
    "key32": lambda rng: draw_base64(rng, 32),
    "key64": lambda rng: draw_base64(rng, 64),
    "key150": lambda rng: draw_base64(rng, 150),
    "pem_line": lambda rng: draw_base64(rng, 48),
    "base32": lambda rng: draw_characters(rng, 32, BASE32),
    "jwt": draw_jwt,
    "github": lambda rng: "gh" + "o_" + draw_characters(rng, 36),
    "gitlab": lambda rng: "gl" + "pat-" + draw_characters(rng, 20),
    "vault": lambda rng: "hv" + "s." + draw_characters(rng, 24),
    "google": lambda rng: "ya" + "29." + draw_characters(rng, 120),
    "entra": lambda rng: draw_characters(rng, 3) + "8Q~" + draw_characters(rng, 34),
    "kubeadm": lambda rng: f"{rng.randbytes(3).hex()}.{rng.randbytes(8).hex()}",
    "pem_header": lambda _: "-----BEGIN " + "PRIVATE KEY-----",
}
PUBLIC_KINDS = {"pem_header"}

TEMPLATES = {
    # Shells and operating systems
    "bash_trace": "+ cd /srv/app\n+ mysqldump -h db01 -u backup -p«password» orders\n+ gzip -9\n",
    "bash_declare": 'declare -x LANG="C.UTF-8"\ndeclare -x SMTP_PASS="«symbols»"\ndeclare -x SHLVL="1"\n',
    "zsh_history": ": 1718031122:0;sshpass -p '«human»' ssh ops@10.2.0.14\n: 1718031160:0;exit\n",
    "fish_variables": "SETUVAR --export DD_API_KEY:«hex32»\nSETUVAR fish_greeting:\\x1d\n",
    "process_list": "app  912  0.3  1.2 ?  Ssl  09:14  0:07 redis-cli -h cache -a «password» monitor\n",
    "process_environment": "HOME=/root\0PGUSER=billing\0PGPASSWORD=«short»\0TERM=xterm\0",
    "colored_grep": "\x1b[35mdeploy/.env\x1b[m\x1b[36m:\x1b[mMQ_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=«password»\n",
    "crontab": "15 2 * * * curl -fsS -u reports:«password» https://bi.corp.internal/refresh >/dev/null\n",
    "systemd_show": "Restart=always\nEnvironment=PORT=8080 SESSION_SECRET=«hex64» LOG=info\nUser=web\n",
    "chpasswd": "Step 6/9 : RUN echo 'builder:«human»' | chpasswd\n ---> Running in 4be1c07d22aa\n",
    "fstab": "//nas/media /mnt/media cifs username=media,password=«password»,uid=1000,vers=3.0 0 0\n",
    "nmcli": "802-11-wireless-security.key-mgmt:      wpa-psk\n802-11-wireless-security.psk:           «phrase»\n",
    "netsh": "Security settings\n    Cipher                 : CCMP\n    Key Content            : «human»\n",
    "powershell_environment": "Name                Value\n----                -----\nOS                  Windows_NT\n"
    "SQL_SA_PASSWORD     «symbols»\n",
    "powershell_script": "$secure = ConvertTo-SecureString '«symbols»' -AsPlainText -Force\r\n",
    "registry_query": "    DefaultUserName    REG_SZ    kiosk\r\n    DefaultPassword    REG_SZ    «human»\r\n",
    # Cloud CLIs
    "aws_assume_role": '{\n  "Credentials": {\n    "SecretAccessKey": "«key30»",\n    "SessionToken": "«key150»"\n}}',
    "aws_secret_value": '{"Name": "prod/db", "SecretString": "{\\"user\\":\\"app\\",\\"password\\":\\"«symbols»\\"}"}',
    "aws_parameter": '{"Parameter": {"Name": "/prod/db/password", "Type": "SecureString", "Value": "«password»"}}',
    "aws_task_definition": '"environment": [\n  {"name": "TZ", "value": "UTC"},\n'
    '  {\n    "name": "LDAP_BIND_PASSWORD",\n    "value": "«human»"\n  }\n]',
    "aws_presigned_url": "https://exports.s3.amazonaws.com/q3.csv?X-Amz-Expires=3600&X-Amz-Signature=«hex64»\n",
    "azure_storage_keys": "KeyName    Permissions    Value\n---------  -------------  -----\n"
    "key1       FULL           «key64»\nkey2       FULL           «key64»\n",
    "azure_principal": '{\n  "displayName": "ci-deployer",\n  "password": "«entra»"\n}\n',
    "azure_service_bus": "Endpoint=sb://jobs.servicebus.windows.net/;SharedAccessKeyName=send;SharedAccessKey=«key32»",
    "gcloud_access_token": "$ gcloud auth print-access-token\n«google»\n",
    "heroku_config": "=== shop Config Vars\nREDIS_URL:       rediss://:«hex64»@cache.internal:6380\n"
    "SECRET_KEY_BASE: «hex64»\n",
    "vault_read": "Key                Value\n---                -----\nlease_duration     1h\n"
    "password           «password»\nusername           v-token-readonly\n",
    "vault_init": "Unseal Key 1: «key32»\nUnseal Key 2: «key32»\n\nInitial Root Token: «vault»\n",
    "terraform_output": '{"db_admin": {"sensitive": true, "type": "string", "value": "«symbols»"}}\n',
    "terraform_plan": '  ~ resource "grafana_user" "ops" {\n      ~ admin_password = "«password»" -> "«password»"\n',
    # Containers
    "kubernetes_secret": "apiVersion: v1\ndata:\n  dsn: «encoded»\n  smtp: «encoded»\nkind: Secret\ntype: Opaque\n",
    "kubernetes_describe": "    Environment:\n      NODE_ENV:     production\n      AMQP_PASS:    «short»\n",
    "kubernetes_manifest": "env:\n  - name: KEYSTORE_PASSPHRASE\n    value: «phrase»\n  - name: TZ\n    value: UTC\n",
    "kubeconfig": "users:\n- name: admin\n  user:\n    client-key-data: «key150»\n",
    "kubeadm_join": "kubeadm join 10.0.0.10:6443 --token «kubeadm» \\\n  --control-plane --certificate-key «hex64»\n",
    "helm_command": "helm upgrade wiki ./chart --set postgresql.auth.postgresPassword=«password»,replicaCount=2\n",
    "docker_config": '{\n\t"auths": {\n\t\t"registry.corp.internal": {\n\t\t\t"auth": "«basic»"\n\t\t}\n\t}\n}\n',
    "docker_inspect": '"Env": [\n  "MINIO_ROOT_USER=storage",\n  "MINIO_ROOT_PASSWORD=«hyphenated»"\n],\n',
    "compose_command": 'services:\n  cache:\n    command: ["redis-server", "--requirepass", "«password»"]\n',
    "mysql_first_start": "2026-03-02 10:11:52+00:00 [Note] [Entrypoint]: GENERATED ROOT PASSWORD: «key30»\n",
    # Databases
    "psql_table": " id | login | api_token\n----+-------+----------\n  1 | etl   | «token»\n  2 | sync  | «token»\n",
    "psql_expanded": "-[ RECORD 1 ]--+-------\nprovider       | sso\nclient_secret  | «token»\nenabled        | t\n",
    "mysql_table": "+------+----------+\n| user | passwd   |\n+------+----------+\n| ftp1 | «short» |\n"
    "+------+----------+\n",
    "sql_create_user": "CREATE USER 'report'@'%' IDENTIFIED WITH caching_sha2_password BY '«symbols»';\n",
    "sql_insert": "INSERT INTO mail_accounts (host, login, password) VALUES ('mx1', 'alerts', '«human»');\n",
    "sqlplus": "$ sqlplus billing/«password»@//ora1:1521/PROD @close_month.sql\n",
    "mongo_shell": "admin> db.createUser({ user: 'metrics', pwd: '«symbols»', roles: ['read'] })\n{ ok: 1 }\n",
    "redis_config": '127.0.0.1:6379> CONFIG GET requirepass\n1) "requirepass"\n2) "«password»"\n',
    "pgpass": "$ cat ~/.pgpass\nwarehouse.internal:5432:*:loader:«password»\n",
    "csv_export": "name,url,username,password\nrouter,http://10.0.0.1,admin,«human»\nnas,http://nas,root,«symbols»\n",
    # CI logs and HTTP
    "jenkins_setup": "Please use the following password to proceed to installation:\n\n«hex32»\n\n",
    "git_remote": "origin\thttps://oauth2:«gitlab»@git.corp.internal/web/shop.git (fetch)\n",
    "git_credential": "protocol=https\nhost=github.com\nusername=release-bot\npassword=«github»\n",
    "git_diff": "@@ -3,2 +3,2 @@\n-  signing_secret: «hex32»\n+  signing_secret: <%= ENV['SIGNING_SECRET'] %>\n",
    "gradle_log": "[12:01:07] jarsigner -keystore release.jks -storepass «password» -keypass «short» app.aab upload\n",
    "sonar_log": "[INFO] Executing: mvn -B verify -Dsonar.projectKey=shop -Dsonar.token=«hex40»\n",
    "curl_verbose": "> GET /v2/orders HTTP/2\r\n> authorization: Basic «basic»\r\n> x-auth-key: «hex40»\r\n",
    "set_cookie": "HTTP/1.1 302 Found\r\nSet-Cookie: sessionid=«token»; HttpOnly; Path=/; Secure\r\n",
    "access_log": '10.0.3.7 - - [02/Mar/2026:10:00:01 +0000] "GET /login?user=ops&pwd=«percent» HTTP/1.1" 302 0\n',
    "oauth_form": "grant_type=refresh_token&refresh_token=«token»&client_id=portal&client_secret=«uuid»",
    "har_header": '{"headers": [{"name": "X-Api-Key", "value": "«uuid»"}, {"name": "X-Id", "value": "«jwt»"}]}',
    "ansible_debug": 'ok: [db1] => {\n    "ansible_become_pass": "«phrase»",\n    "changed": false\n}\n',
    "python_traceback": "OperationalError: could not connect to postgresql+psycopg://app:«percent»@db/app\n",
    "pytest_locals": "settings = Settings(debug=False, smtp_password='«symbols»', port=587)\n",
    # Configuration files
    "netrc": "machine artifacts.corp.internal\n  login ci\n  password «password»\n",
    "maven_settings": "<server>\n  <id>releases</id>\n  <passphrase>«phrase»</passphrase>\n</server>\n",
    "dotnet_settings": '<add key="PaymentGatewaySecret" value="«token»" />\n'
    '<add name="Main" connectionString="Server=sql1;Uid=web;Pwd=«symbols»;" />\n',
    "hadoop_property": "<property>\n  <name>javax.jdo.option.ConnectionPassword</name>\n  <value>«human»</value>\n",
    "wireguard": "[Interface]\nPrivateKey = «key32»\nListenPort = 51820\n[Peer]\nPresharedKey = «key32»\n",
    "router_config": "snmp-server community «short» RO\nradius-server host 10.1.1.5 key «password»\n",
    "nginx_header": 'location /api/ {\n    proxy_set_header X-Internal-Token "«hex40»";\n}\n',
    "yaml_block": "backup:\n  repository: s3:backups\n  password: >-\n    «hyphenated»\n  keep: 7\n",
    "otp_uri": "QR-Code:otpauth://totp/VPN:ops?secret=«base32»&issuer=VPN\n",
    "numbered_key_file": "     1\t«pem_header»\n     2\t«pem_line»\n     3\t«pem_line»\n",
    # Source code
    "php_define": "define( 'DB_USER', 'blog' );\ndefine( 'DB_PASSWORD', '«symbols»' );\n",
    "java_connection": 'conn = DriverManager.getConnection("jdbc:mysql://db/crm", "crm", "«human»");\n',
    "python_login": 'with smtplib.SMTP_SSL(host) as smtp:\n    smtp.login("alerts", "«password»")\n',
    "go_bytes": 'var jwtSigningKey = []byte("«token»")\n',
    "javascript_fallback": "const secret = process.env.COOKIE_SECRET ?? '«hyphenated»';\n",
    "c_define": '#define WIFI_SSID "workshop"\n#define WIFI_PASS "«human»"\n',
}


def generate_case(name: str, template: str, rng: random.Random) -> tuple[str, str, list[str]]:
    secrets = []

    def replace_marker(match: re.Match[str]) -> str:
        value = VALUE_GENERATORS[match[1]](rng)
        if match[1] not in PUBLIC_KINDS:
            secrets.append(value)
        return value

    return name, MARKER.sub(replace_marker, template), secrets


def generate_cases(seed: int) -> list[tuple[str, str, list[str]]]:
    """Return `(name, text, secrets)` for each template. Each secret is spelled as it appears in `text`."""
    rng = random.Random(seed)
    return [generate_case(name, template, rng) for name, template in TEMPLATES.items()]
