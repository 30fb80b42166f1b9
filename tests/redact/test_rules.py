import base64
import json
import re
import string

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bench.corpus import iter_transcript_strings
from bench.masking import measure_recall
from foldline.config import Redaction
from foldline.redact import MaskInput, Scanner
from foldline.redact.rules.tokens import TOKEN_PATTERNS
from tests.support.secrets import (
    PASSWORD,
    check_round_trip,
    generate_string,
    list_findings,
    list_found_values,
    list_json_nestings,
    mask_texts,
)

RANDOM_SECRET = generate_string(32)
JWT_PREFIX = ".".join(
    base64.urlsafe_b64encode(part).decode().rstrip("=") for part in (b'{"alg":"HS256"}', b'{"sub":"1"}')
)
VALUES_BY_KIND = {
    "anthropic_key": "sk-ant-" + "api03-" + generate_string(93) + "AA",
    "openai_key": "sk-" + generate_string(48),
    "aws_access_key": "AKIA" + "IOSFODNN7" + "EXAMPLE",
    "github_token": "ghp" + "_" + generate_string(36),
    "gitlab_token": "glpat" + "-" + generate_string(20),
    "google_api_key": "AIza" + generate_string(35),
    "slack_token": "xoxb" + "-123456789012-1234567890123-" + generate_string(24),
    "stripe_key": "sk_" + "live_" + generate_string(24),
    "sendgrid_key": "SG." + generate_string(22) + "." + generate_string(43),
    "npm_token": "npm" + "_" + generate_string(36),
    "huggingface_token": "hf" + "_" + generate_string(34, string.ascii_letters),
    "twilio_key": "SK" + generate_string(32, "0123456789abcdef"),
    "telegram_token": "1234567890:" + "AA" + generate_string(33),
    "jwt": f"{JWT_PREFIX}.{generate_string(43)}",
    "email": "ada.lovelace+news@mail.example.com",
    "card": "4111 1111 1111 1111",
    "iban": "DE89 3704 0044 0532 0130 00",
    "ssn": "123-45-6789",
    "phone": "+44 20 7946 0958",
}
CONTEXT_TEMPLATES = [
    "{}",
    "see {}.",
    "({})",
    '"{}"',
    "'{}'",
    "`{}`",
    "x={}&y=1",
    "line\n{}\n",
    "\t{}",
    "密钥是{}。",
    "\x1b[1;32m{}\x1b[0m",
    "\ud83d {} \udc00",
    "😀{}",
    "<b>{}</b>",
    "a,{},b",
    "**{}**",
    "12→{}",
    "- {}",
]


@pytest.mark.parametrize("kind", VALUES_BY_KIND)
def test_whole_value_is_found_in_any_context(kind):
    for context in CONTEXT_TEMPLATES:
        for text in list_json_nestings(context.format(VALUES_BY_KIND[kind])):
            assert list_findings(text) == [(VALUES_BY_KIND[kind], kind)], text
            assert VALUES_BY_KIND[kind] not in check_round_trip(text)


@pytest.mark.parametrize("kind", TOKEN_PATTERNS)
def test_every_token_pattern_is_detected(kind):
    @settings(max_examples=3, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
    @given(st.from_regex(re.compile(re.sub("[<«]", "", TOKEN_PATTERNS[kind]), re.ASCII), fullmatch=True))
    def check_token(example):
        value = re.sub("0{4,}", lambda run: generate_string(len(run[0]), string.digits), example)
        if kind == "api_key":  # its pattern needs a random string
            value = re.sub("[A-Za-z0-9]{20,}", generate_string(32), value)
        assert list_found_values(f"use {value} now") == [value]

    check_token()


PASSWORD_TEMPLATES = [
    'password = "{}"',
    "db_password: '{}'",
    "password: {}",
    "  - POSTGRES_PASSWORD={}\n",
    "export DB_PASS={}",
    "PGPASSWORD={} psql -h db",
    "    12\tSMTP_PASSWORD={}\r\n",
    "DB_PASSWORD={} # production",
    "spring.datasource.password={}",
    "[db]\npassword = {}\n",
    '{{"user": "ada", "password": "{}"}}',
    "'password' => '{}',",
    'dbPassword := "{}"',
    'const password: string = "{}";',
    'password: str = "{}"',
    'os.environ["DB_PASSWORD"] = "{}"',
    'os.getenv("DB_PASSWORD", "{}")',
    'connect(user="ada", passwd="{}")',
    'client.setPassword("{}");',
    'if password == "{}":',
    '#define WIFI_PASSWORD "{}"',
    "Server=db;User Id=sa;Password={};Encrypt=true",
    "https://h.test/login?user=ada&password={}&next=1",
    "tool --password {} --verbose",
    "tool --password={}",
    '["tool", "--password", "{}"]',
    "mysql -u root -p{} shop",
    "curl -s -u ada:{} https://h.test",
    "<password>{}</password>",
    '<add key="DbPassword" value="{}" />',
    "ENV DB_PASSWORD {}",
    "- name: DB_PASSWORD\n  value: {}\n",
    "My password is {}.",
    "The password for the staging database is {}, thanks",
    "**Password:** `{}`",
    "Username: ada, Password: {} (temporary)",
    "CREATE USER ada WITH PASSWORD '{}';",
    "postgres://ada:{}@db.example.com:5432/shop",
    "redis://:{}@cache:6379",
    "DATABASE_URL=mysql+pymysql://ada:{}@10.0.0.1/shop",
    "machine h.test login ada password {}\n",
    'client_secret = "{}"',
    "JWT_SECRET={}",
    "log in with password {} please",
    "password: |\n  {}\n",
    'PASSWORD =\n    "{}"',
    "| password | {} |",
    'password: Optional[str] = "{}"',
    'get(url, auth=("ada", "{}"))',
    "ada:{}@tcp(db:3306)/shop",
    "DB_PASSWORD_REPLICA={}",
    "PASSWORD=${{PASSWORD:-{}}}",
]
SECRET_TEMPLATES = [
    'token = "{}"',
    "api_key: {}",
    "apiKey: `{}`,",
    "X-Api-Key: {}",
    "curl -H 'Authorization: Bearer {}' h.test",
    '{{"Authorization": "Basic {}"}}',
    "aws_secret_access_key = {}",
    "MAPS_KEY={}",
    "SECRET_KEY_BASE={}",
    "//registry.test/:_authToken={}",
    "https://h.test/v1?access_token={}&x=1",
    "https://h.test/v1?key={}&x=1",
    "https://{}@git.test/repo.git",
    "AccountName=a;AccountKey={};EndpointSuffix=x",
    "Cookie: theme=dark; sessionid={}",
    "my api key is {}",
    "API key: {}",
]


@pytest.mark.parametrize(
    ("template", "value"),
    [(template, PASSWORD) for template in PASSWORD_TEMPLATES]
    + [(template, RANDOM_SECRET) for template in SECRET_TEMPLATES],
)
def test_secret_is_found_by_context(template, value):
    for text in list_json_nestings(template.format(value)):
        assert list_found_values(text) == [value], text
        check_round_trip(text)


@pytest.mark.parametrize(
    "value",
    [
        *("hunter2", "swordfish", "p@ssw0rd!", "Summer2024!", "a$b&c;d|e(9)", "Xk9#mP2$vL8@", "correct-horse-battery"),
        *(
            "pässwörd1",
            "9f8e7d6c",
            "482913",
            "Zq.8x(Lm)2",
            "MyPassword123",
            "$2b$12$" + generate_string(53),
            "/x9Kq/" + generate_string(12),
        ),
        *("SuperSecret!", "{x9Kq2mLp", "Ab3,dE5;fG7", "xxXq81LmzPw", "*x9Kq2mLp", "S3cr3t.Value", "BlueHorseStaple"),
        *("Xy7$(id)kLm9", "Xy7${HOME}kLm9", "Xy7`id`kLm9", "пароль123Секрет", "密码很安全2024", "pa🔑ss9Word"),
    ],
)
@pytest.mark.parametrize("template", ["DB_PASSWORD={}\n", 'password = "{}"', "db:\n  password: {}\n"])
def test_user_chosen_password_is_found(template, value):
    assert list_findings(template.format(value)) == [(value, "password")]
    check_round_trip(template.format(value))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('password = "correct horse battery staple"', "correct horse battery staple"),
        ("DB_PASSWORD=correct horse battery staple\n", "correct horse battery staple"),
        ('password = "it\'s\\"Qu0ted"', "it's\\\"Qu0ted"),
        ("DB_PASSWORD=ab'c9\\Xd\"e7\n", "ab'c9\\Xd\"e7"),
        ('password = "mötley crüe 99"', "mötley crüe 99"),
        ("API_SECRET=Grüße-2024!\n", "Grüße-2024!"),
        ("password: hunter2，然后2次", "hunter2"),
        ("host=db password=Xy7$kLm92pQ user=ada", "Xy7$kLm92pQ"),
        ("the password is @Xy7.kLm92pQ, thanks", "@Xy7.kLm92pQ"),
        ("DB_PASSWORD=S3cret-db-password", "S3cret-db-password"),
        ("USER=ada\nPASS=hunter22\n", "hunter22"),
        (f"DEVOPS_PAT={RANDOM_SECRET}", RANDOM_SECRET),
        ("text her on +447700900123", "+447700900123"),
        ("amqp://ada:p@ss:w0rd@mq.test/", "p@ss:w0rd"),
        (
            "AWS_SECRET_ACCESS_KEY=wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY",
            "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY",
        ),
        ("api_key = '550e8400-e29b-41d4-a716-446655440000'", "550e8400-e29b-41d4-a716-446655440000"),
        ("SESSION_SECRET=keyboard-cat-on-a-mat", "keyboard-cat-on-a-mat"),
        ("key: AKIA" + "1234567890123456", "AKIA" + "1234567890123456"),
        ("sk-" + "a1b2c3d4" * 4, "sk-" + "a1b2c3d4" * 4),
        ("ghp" + "_" + "a" * 36, "ghp" + "_" + "a" * 36),
        ("write to josé.garcía@correo.es", "josé.garcía@correo.es"),
        ("to: o'brien@example.ie", "o'brien@example.ie"),
        ("x='ada@example.com'", "ada@example.com"),
        ("ada@startup.ninja wrote", "ada@startup.ninja"),
        ("?email=ada%40example.com&x=1", "ada%40example.com"),
        ("https://h.test?email=ada@example.com", "ada@example.com"),
        ("mailto:ada@example.com", "ada@example.com"),
        ('{"to": "ada\\u0040example.com"}', "ada\\u0040example.com"),
        ("amex 3782 822463 10005", "3782 822463 10005"),
        ("5555-5555-5555-4444 exp 12/29", "5555-5555-5555-4444"),
        ("paid with 4242424242424242.", "4242424242424242"),
        ("on 2024 4242 4242 4242 4242 was used", "4242 4242 4242 4242"),
        ("BE68 5390 0754 7034 from Ada", "BE68 5390 0754 7034"),
        ("SSN: 219099999", "219099999"),
        ("ssn is 219 09 9999", "219 09 9999"),
        ("(415) 555-0132", "(415) 555-0132"),
        ("try 1-800-555-0199 today", "1-800-555-0199"),
        ("555-123-4567", "555-123-4567"),
        ("or 415 555 0132 at home", "415 555 0132"),
        ("+1 (555) 123-4567", "+1 (555) 123-4567"),
        ('"phone_number": "020 7946 0958"', "020 7946 0958"),
    ],
)
def test_unusual_value_has_exact_span(text, value):
    assert list_found_values(text) == [value]
    check_round_trip(text)


NON_SENSITIVE_LINES = r"""
git@github.com:org/repo.git pkg@1.2.3 @scope/pkg@latest icon@2x.png actions/checkout@v4.1.1 x = a@b.T
scp f deploy@host.example.com:/srv getty@tty1.service image@sha256:0a1b2c3d
@app.route("/") @pytest.mark.parametrize
+@click.command()
token = get_token(request)
token = tokens[0]
token = self.next_token
token = "identifier"
token: str = ""
token = lexer.token2
max_tokens = 4096, input_tokens: 12345678, eos_token = "<|endoftext|>"
next_page_token = "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"
password = password
password=self.password,
password = os.environ["DB_PASSWORD"]
password = getpass("Password: ")
password: str
password: Optional[str] = None
    password: SecretStr
    password: string;
password: z.string().min(8),
password: req.body.password
password1 = form.cleaned_data["password1"]
private_key: ed25519.Ed25519PrivateKey,
private_key: Ed25519PrivateKey | Ed448PrivateKey
token = r"[-!#$%&'*+.^_`|~0-9a-zA-Z]+"
password: "Password must be at least 8 characters"
print("password: " + password + " done")
PASSWORD_MIN_LENGTH=12345
PASSWORD_FILE=/run/secrets/db
DB_PASSWORD=${DB_PASSWORD}
DB_PASSWORD=$DB_PASSWORD
DB_PASSWORD=$(cat /run/secrets/db)
DB_PASSWORD=
password: ${{ secrets.DB_PASSWORD }}
API_KEY=your_api_key_here
API_KEY=<your key>
API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx
API_KEY=sk-ant-...
password = "<REDACTED>"
DB_PASSWORD=[REDACTED]
DB_PASSWORD=********
password: xxx
password: "***" email: [EMAIL] ssn: XXX-XX-XXXX card: **** **** **** 1234
postgres://user:password@localhost/db postgres://u:***@db.example.com/db https://u:${TOKEN}@git.example.com/x
http://localhost:3000/@vite/client https://cdn.test/npm/pkg@1.2.3/dist
Authorization: Bearer $TOKEN
Authorization: Bearer <token>
Use Bearer authentication with --password PASSWORD or --password-stdin
PWD=/home/ada/project
--- PASS: TestThing2 (0.00s)
secretName: tls-cert-2024
cache_key = "user:1234:profile:v2"
disk-usage-monitoring-service-name sk-learn-compatible-estimator-class
commit 9fceb02d0ae598e95dc970b74767f19372d61af8
550e8400-e29b-41d4-a716-446655440000 41111111-1111-1111-1111-111111111111
sha512-z4PhNX7vuL3xVChQ1m2AB9Yg5AULVxXcg/SpIdNs6c5H0NE8XYXysP+DGNKHfuwvY7kxvUdBeoGlODJ6+SfaPg==
v1.22.333 10.200.100.1000 192.168.100.200 2024-01-15T10:30:00+01:00 2024-01-15 1705314600000 1705314600000000
0.4111111111111111 4111111111111112 "id": 4111111111111111
@@ -120,7 +1200,1234 @@
x = y +1234567890
-rw-r--r-- 1 ada ada 200 300 4096 Jan  4
5400 5401 5402 5403 5404 5405 5406 5407 5408 5409
GRANT_TYPE_REFRESH_TOKEN = "refresh_token"
    client_secret: ClientSecret
SERVER_AUTH = "1.3.6.1.5.5.7.3.1"
if(e)n.password=null;else x={password:a.password??""};var PW=30000
"@inquirer/password": "^4.0.10", "registry-auth-token": "5.0.2-beta.1",
rpassword = "7.3.1"
RESET_PASSWORD = "reset_password"; CHANGE_PASSWORD = "auth/changePassword"
auth_token = tokenizer.encode(text2)
password = args.password1
api_key: ApiKeyCredentials
password = "db-${ENV}-v2"
"password": "Mindestens 8 Zeichen wählen"
the password is incorrect, the token is expired
"""


@pytest.mark.parametrize("line", NON_SENSITIVE_LINES.strip("\n").split("\n"))
def test_code_and_redacted_text_have_no_findings(line):
    for text in list_json_nestings(f"{line}\nnext line\n"):
        assert list_findings(text) == [], text


@pytest.mark.parametrize(
    ("field_name", "value", "is_masked"),
    [
        ("password", 'a"b c9!', True),
        ("password", "swordfish", True),
        ("apiKey", RANDOM_SECRET, True),
        ("Authorization", f"Bearer {RANDOM_SECRET}", True),
        ("phone", "020 7946 0958", True),
        ("ssn", "219099999", True),
        ("card_number", "630427373398", True),
        ("password", "<REDACTED>", False),
        ("token", "identifier", False),
        ("text", RANDOM_SECRET, False),
    ],
)
def test_field_name_is_used_as_context(field_name, value, is_masked):
    source = json.dumps({field_name: value})
    (plain, in_json), _ = mask_texts(MaskInput(value, field_name=field_name), MaskInput(source, is_json=True))
    assert (plain != value) == is_masked
    assert json.loads(in_json) == {field_name: plain}


def test_recall_on_labelled_data(data_directory):
    counts_by_kind, false_positive_count = measure_recall(data_directory)
    for kind, min_recall in {"email": 0.98, "card": 0.95, "iban": 0.95, "ssn": 0.9, "phone": 0.7}.items():
        found_count, total_count = counts_by_kind[kind]
        assert found_count / total_count >= min_recall
    assert false_positive_count == 0


def test_real_transcripts_have_only_email_and_birth_date_findings(data_directory):
    texts = set(iter_transcript_strings(data_directory))
    assert {kind for text in texts for _, kind in list_findings(text)} == {"email", "birth_date"}


@pytest.mark.parametrize("template", ["DB_PASSWORD={}\n", "db:\n  password: {}\n", 'password="{}"', "API_KEY={}\n"])
def test_98_percent_of_generated_passwords_are_found_whole(template):
    values = [generate_string(20, string.ascii_letters + string.digits + "!@#$%^&*()-_=+", seed) for seed in range(300)]
    assert sum(list_found_values(template.format(value)) == [value] for value in values) >= 294


def test_overlapping_tokens_are_covered_completely():
    text = VALUES_BY_KIND["github_token"] + VALUES_BY_KIND["anthropic_key"]
    assert "".join(list_found_values(text)) == text


def test_disabled_kind_is_not_reported_by_broader_pattern():
    assert list_findings(VALUES_BY_KIND["anthropic_key"], Scanner(Redaction(disable=["anthropic_key"]))) == []
