"""Vendors' keys and tokens, which their format alone identifies."""

import re

from foldline.redact.character_model import looks_generated
from foldline.redact.heuristics import looks_random
from foldline.redact.rules.family import RuleFamily

_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = "[A-Za-z0-9_-]"
_HEX = "[0-9a-f]"
_BASE64 = "[A-Za-z0-9+/]"

_VENDOR_PREFIXES = (
    "sk|[a-mo-qsu-z][a-z]{0,7}sk|pat|api|apikey|key|secret|token|fw|flp|dub|odt|ion|zpka|unkey|essu|bpk|slk|napi|re|fc"
    "|live|ck|ico|tk|jina|pa|tr|xau|cio|rpa|signkey|CLOJARS|CFPAT|RGAPI|AVNS"
)

_DUMMY_SUFFIXES = ("xxxxxxxx", "XXXXXXXX")
_MIN_KEY_PART_CHARACTERS = 20
_MIN_RANDOM_KEY_PART_CHARACTERS = 6

# Each pattern must be valid for both RE2 and `re`, and must have no capturing group. There are two boundary markers:
# - `<` requires the start of a word. Use it where the prefix is short enough to end another word by coincidence.
# - `«` requires the start of a base64 run. Without it a JWT could start anywhere in a JWT, which takes quadratic time.
# Lengths have no upper bound, so that no suffix stays readable when a vendor lengthens its keys.
# A token that matches several patterns gets the first kind.
TOKEN_PATTERNS = {
    "anthropic_key": rf"sk-ant-{_URL_SAFE}{{16,}}",
    "openrouter_key": rf"sk-or-v1-{_ALNUM}{{32,}}",
    "langfuse_key": rf"<sk-lf-{_URL_SAFE}{{32,}}",
    "openai_key": rf"sk-(?:proj|svcacct|admin)-{_URL_SAFE}{{16,}}|<sk-{_URL_SAFE}{{20,}}",
    "groq_key": rf"<gsk_{_ALNUM}{{40,}}",
    "xai_key": rf"<xai-{_ALNUM}{{40,}}",
    "perplexity_key": rf"pplx-{_ALNUM}{{40,}}",
    "huggingface_token": rf"<(?:hf|api_org)_{_ALNUM}{{30,}}",
    "replicate_token": rf"<r8_{_ALNUM}{{30,}}",
    "cerebras_key": r"<csk-[a-z0-9]{48,}",
    "elevenlabs_key": rf"<sk_{_HEX}{{48,}}",
    "nvidia_key": rf"nvapi-{_URL_SAFE}{{40,}}",
    "pinecone_key": rf"pcsk_{_URL_SAFE}{{40,}}",
    "langsmith_key": rf"lsv2_(?:pt|sk)_{_URL_SAFE}{{32,}}",
    "tavily_key": rf"tvly-{_URL_SAFE}{{24,}}",
    "aws_access_key": r"<AKIA[A-Z0-9]{16,}|AKIA[A-Z0-9]{16}\b|<(?:ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    "aws_bedrock_key": rf"<ABSK{_BASE64}{{80,}}=*|bedrock-api-key-{_BASE64}{{40,}}=*",
    "google_api_key": rf"<AIza{_URL_SAFE}{{30,}}",
    "google_oauth_secret": rf"GOCSPX-{_URL_SAFE}{{24,}}",
    "google_oauth_token": rf"<ya29\.{_URL_SAFE}{{1,}}\.?{_URL_SAFE}{{20,}}|<1//0{_URL_SAFE}{{40,}}",
    "azure_client_secret": r"<[A-Za-z0-9_.~]{3}[78]Q~[A-Za-z0-9_.~-]{31,}",
    "alibaba_key": rf"<LTAI{_ALNUM}{{16,}}",
    "digitalocean_token": rf"do[opr]_v1_{_HEX}{{60,}}",
    "heroku_key": rf"HRKU-{_URL_SAFE}{{32,}}",
    "fly_token": rf"<fo1_{_URL_SAFE}{{40,}}|<fm[12][ar]?_{_BASE64}{{80,}}=*",
    "netlify_token": rf"<nf[pcou]_{_ALNUM}{{36,}}",
    "vercel_token": rf"<vc[kpi]_{_ALNUM}{{40,}}",
    "render_key": rf"<rnd_{_ALNUM}{{28,}}",
    "tailscale_key": rf"tskey-[a-z]+-{_URL_SAFE}{{20,}}",
    "foldline_key": r"flk_[0-9a-f]{48}",
    "github_token": rf"ghs_[0-9]+_eyJ[A-Za-z0-9_.-]{{20,}}|gh[pousr]_{_ALNUM}{{20,}}|github_pat_\w{{30,}}",
    "gitlab_token": (
        rf"<gl(?:pat|ptt|rtr?|dt|cbt|oas|soat|agent|ft|ffct|imt|wt)-{_URL_SAFE}{{20,}}"
        rf"(?:(?:\.\w\w)?\.\w{{9,}})?|GR1348941{_URL_SAFE}{{20,}}"
    ),
    "bitbucket_token": rf"<ATBB{_ALNUM}{{28,}}|BBDC-{_BASE64}{{32,}}",
    "atlassian_token": r"AT[AC]TT3[A-Za-z0-9_=-]{40,}(?:%3[Dd][A-Za-z0-9]+)?",
    "npm_token": rf"<npm_{_ALNUM}{{34,}}",
    "pypi_token": rf"pypi-Ag{_URL_SAFE}{{40,}}",
    "rubygems_key": rf"rubygems_{_HEX}{{40,}}",
    "nuget_key": r"<oy2[a-z0-9]{43}\b",
    "docker_token": rf"dckr_[po]at_{_URL_SAFE}{{24,}}",
    "artifactory_token": rf"<AKCp{_ALNUM}{{60,}}|<cmVmdGtu{_ALNUM}{{50,}}",
    "circleci_token": r"CCIP(?:AT|RJ)_\w{40,}",
    "buildkite_token": rf"<bk(?:ua|ct|a[arjt]|p[at])_{_ALNUM}{{40,}}",
    "sonar_token": rf"<sq[upa]_{_HEX}{{40,}}",
    "sourcegraph_token": rf"<sgp_(?:{_HEX}{{16}}_|local_)?{_HEX}{{40,}}",
    "openshift_token": rf"sha256~{_URL_SAFE}{{43,}}",
    "terraform_token": rf"<{_ALNUM}{{14}}\.atlasv1\.{_URL_SAFE}{{50,}}",
    "vault_token": rf"<hv[sbr]\.{_URL_SAFE}{{24,}}",
    "pulumi_token": rf"<pul-{_HEX}{{40,}}",
    "doppler_token": rf"<dp\.(?:pt|st|ct|sa|scim|audit)\.(?:{_URL_SAFE}+\.)?{_ALNUM}{{40,}}",
    "onepassword_token": r"ops_eyJ[A-Za-z0-9+/_=-]{100,}|<A3-[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}",
    "age_key": r"AGE-SECRET-KEY-1[A-Z0-9]{50,}",
    "slack_token": rf"(?:xox[abceoprs]|xoxe\.xox[bp]|xapp)-(?:[0-9]|{_ALNUM}{{12}})[A-Za-z0-9-]{{10,}}",
    "slack_webhook": r"hooks\.slack\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{24,}",
    "discord_webhook": rf"discord(?:app)?\.com/api/webhooks/[0-9]+/{_URL_SAFE}{{40,}}",
    "discord_token": rf"<[MNO][DTjz]{_ALNUM}{{22,24}}\.{_URL_SAFE}{{6}}\.{_URL_SAFE}{{27,}}",
    "telegram_token": rf"[0-9]{{8,10}}:AA{_URL_SAFE}{{32,}}",
    "stripe_key": rf"<[sr]k_(?:live|test|prod)_{_ALNUM}{{10,}}",
    "webhook_secret": rf"whsec_{_BASE64}{{24,}}=*",
    "square_token": rf"sq0(?:atp|csp)-{_URL_SAFE}{{22,}}|«EAAA[a-z0-9E]{_URL_SAFE}{{59}}\b",
    "shippo_token": rf"shippo_(?:live|test)_{_HEX}{{40,}}",
    "shopify_token": r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32,}",
    "braintree_token": rf"access_token\$production\${_ALNUM}{{16}}\${_HEX}{{32,}}",
    "twilio_key": rf"<SK{_HEX}{{32}}\b",
    "sendgrid_key": rf"<SG\.{_URL_SAFE}{{16,}}\.{_URL_SAFE}{{16,}}",
    "mailgun_key": rf"<key-{_HEX}{{32}}\b",
    "mailchimp_key": rf"<{_HEX}{{32}}-us[0-9]{{1,2}}\b",
    "brevo_key": rf"xkeysib-{_URL_SAFE}{{60,}}",
    "notion_token": rf"<(?:ntn|secret)_{_ALNUM}{{42,}}",
    "linear_key": rf"lin_(?:api|oauth)_{_ALNUM}{{32,}}",
    "figma_token": rf"figd_{_URL_SAFE}{{36,}}",
    "airtable_token": rf"<pat{_ALNUM}{{14}}\.{_HEX}{{64,}}",
    "hubspot_token": r"<pat-(?:na|eu)[0-9]-[0-9a-f-]{36,}",
    "postman_key": r"PMAK-[0-9a-f-]{50,}",
    "databricks_token": rf"<dapi{_HEX}{{32,}}(?:-[0-9])?",
    "prefect_key": rf"<pn[ub]_{_ALNUM}{{36,}}",
    "dropbox_token": rf"<sl\.(?:u\.)?{_URL_SAFE}{{130,}}",
    "dynatrace_token": r"dt0[cs][0-9]{2}\.[A-Za-z0-9]{8,24}\.[A-Za-z0-9]{64,}",
    "supabase_key": rf"<sbp_(?:v0_|oauth_)?{_HEX}{{40,}}|sb_secret_{_URL_SAFE}{{24,}}",
    "planetscale_token": rf"pscale_(?:tkn|pw|oauth)_{_URL_SAFE}{{32,}}",
    "grafana_token": rf"glsa_\w{{40,}}|<(?:glc_|eyJrIjoi){_BASE64}{{32,}}=*",
    "sentry_token": r"sntry[suai]_[A-Za-z0-9+/=_-]{50,}",
    "newrelic_key": rf"NR(?:AK|II|AA)-{_URL_SAFE}{{27,}}",
    "posthog_key": rf"<phx_{_ALNUM}{{40,}}",
    "mapbox_token": rf"<sk\.eyJ{_URL_SAFE}{{20,}}\.{_URL_SAFE}{{20,}}",
    "cloudflare_token": rf"<cf(?:at|ut|k)_{_ALNUM}{{40,}}",
    "together_key": rf"tgp_v1_{_URL_SAFE}{{40,}}",
    "llamacloud_key": rf"<llx-{_ALNUM}{{40,}}",
    "swarm_token": r"SWM(?:TKN|KEY)-1-[A-Za-z0-9+/-]{40,}",
    "azure_devops_token": rf"<{_ALNUM}{{52}}JQQJ9{_ALNUM}{{20,}}=*",
    "salesforce_token": r"<00D[A-Za-z0-9]{12,15}![A-Za-z0-9._]{40,}|<5Aep[0-9]{3}[A-Za-z0-9._=]{40,}",
    "meta_token": rf"«EAA[B-Z]{_ALNUM}{{80,}}",
    "zoho_token": rf"<1000\.{_HEX}{{32}}\.{_HEX}{{32,}}",
    "easypost_key": rf"<EZ[AT]K{_ALNUM}{{50,}}",
    # The prefilter drops a leading counted class. Without the last four digits it would match most attribute names.
    "zhipu_key": rf"<{_HEX}{{28}}{_HEX}{{4}}\.{_ALNUM}{{16}}\b",
    "mongodb_key": rf"mdb_sa_sk_{_URL_SAFE}{{32,}}",
    "riot_key": r"RGAPI-[0-9a-z-]{36,}",
    "mergify_key": rf"mergify_application_key_{_URL_SAFE}{{32,}}",
    "wandb_key": r"wandb_v1_\w{40,}",
    # Vendors whose keys are a short prefix and a random string. `_is_valid_token` checks the randomness.
    "api_key": rf"<(?:{_VENDOR_PREFIXES})[_-](?:[a-z0-9]{{1,10}}[_-]){{0,2}}{_ALNUM}{{20}}{_URL_SAFE}*",
    "jwt": (
        rf"«eyJ{_URL_SAFE}{{8,}}\.(?:{_URL_SAFE}{{2,}}\.{_URL_SAFE}*(?:\.{_URL_SAFE}{{8,}}\.{_URL_SAFE}{{8,}})?"
        rf"|(?:\.{_URL_SAFE}{{8,}}){{3}})"
    ),
}


def _is_valid_token(value: str, kind: str) -> bool:
    """Reject dummy values, placeholders, and kebab-case identifiers that start with `sk-`."""
    if value.endswith(_DUMMY_SUFFIXES) or value.lower().endswith("-here") or "ZFL_" in value:
        return False
    if kind == "api_key":
        longest_part = max(re.split("[-_]", value), key=len)
        return looks_generated(longest_part)
    if not value.startswith("sk-") or value.startswith(("sk-ant-", "sk-proj-")):
        return True
    longest_part = max(re.split("[-_]", value), key=len)
    if len(longest_part) >= _MIN_KEY_PART_CHARACTERS:
        return True
    return len(longest_part) >= _MIN_RANDOM_KEY_PART_CHARACTERS and looks_random(value) and not longest_part.isalpha()


FAMILY = RuleFamily(kinds=list(TOKEN_PATTERNS), token_patterns=TOKEN_PATTERNS, is_valid_token=_is_valid_token)
