CREATE TABLE alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE calls (
    id bigint NOT NULL,
    conversation character varying NOT NULL,
    purpose character varying NOT NULL,
    model character varying NOT NULL,
    created double precision NOT NULL,
    input bigint DEFAULT '0'::bigint NOT NULL,
    cache_read bigint DEFAULT '0'::bigint NOT NULL,
    cache_write bigint DEFAULT '0'::bigint NOT NULL,
    output bigint DEFAULT '0'::bigint NOT NULL
);
CREATE SEQUENCE calls_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE calls_id_seq OWNED BY calls.id;
CREATE TABLE conversations (
    id character varying NOT NULL,
    tenant character varying NOT NULL,
    family character varying NOT NULL,
    parent character varying,
    handle character varying NOT NULL,
    api character varying NOT NULL,
    about bytea NOT NULL,
    tip bigint,
    created double precision NOT NULL,
    updated double precision NOT NULL
);
CREATE TABLE drafts (
    id character varying NOT NULL,
    node character varying NOT NULL,
    conversation character varying NOT NULL,
    tenant character varying NOT NULL,
    body bytea,
    urgent boolean NOT NULL,
    created double precision NOT NULL,
    lease double precision NOT NULL
);
CREATE TABLE holdings (
    conversation character varying NOT NULL,
    item character varying NOT NULL
);
CREATE TABLE items (
    key character varying NOT NULL,
    tenant character varying NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE keys (
    digest character varying NOT NULL,
    name character varying NOT NULL,
    tenant character varying NOT NULL,
    created double precision NOT NULL,
    revoked double precision
);
CREATE TABLE outputs (
    response character varying NOT NULL,
    id character varying NOT NULL,
    tenant character varying NOT NULL,
    item character varying NOT NULL,
    loose boolean NOT NULL
);
CREATE TABLE posts (
    conversation character varying NOT NULL,
    "position" bigint NOT NULL,
    tenant character varying NOT NULL,
    id character varying NOT NULL,
    item character varying,
    batch bigint NOT NULL,
    status character varying NOT NULL,
    output boolean NOT NULL,
    loose boolean NOT NULL
);
CREATE TABLE responses (
    id character varying NOT NULL,
    conversation character varying NOT NULL,
    tenant character varying NOT NULL,
    turn bigint NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE secrets (
    conversation character varying NOT NULL,
    id character varying NOT NULL,
    tenant character varying NOT NULL,
    kind character varying NOT NULL,
    version bigint NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE settings (
    name character varying NOT NULL,
    value character varying NOT NULL
);
CREATE TABLE tenants (
    name character varying NOT NULL,
    version bigint DEFAULT '0'::bigint NOT NULL,
    generation bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE threads (
    conversation character varying NOT NULL,
    tenant character varying NOT NULL,
    body bytea NOT NULL,
    holder character varying,
    lease double precision NOT NULL
);
CREATE TABLE turns (
    id bigint NOT NULL,
    conversation character varying NOT NULL,
    base bigint,
    anchor character varying NOT NULL,
    tail character varying NOT NULL,
    created double precision NOT NULL,
    model character varying NOT NULL,
    status character varying NOT NULL,
    event character varying NOT NULL,
    delta bytea NOT NULL,
    reply bytea,
    asked bytea,
    history_tokens bigint DEFAULT '0'::bigint NOT NULL,
    view_tokens bigint DEFAULT '0'::bigint NOT NULL,
    masked bigint DEFAULT '0'::bigint NOT NULL,
    input bigint DEFAULT '0'::bigint NOT NULL,
    cache_read bigint DEFAULT '0'::bigint NOT NULL,
    cache_write bigint DEFAULT '0'::bigint NOT NULL,
    output bigint DEFAULT '0'::bigint NOT NULL
);
CREATE SEQUENCE turns_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE turns_id_seq OWNED BY turns.id;
CREATE TABLE verdicts (
    id character varying NOT NULL,
    conversation character varying NOT NULL,
    tenant character varying NOT NULL,
    node character varying NOT NULL,
    family character varying,
    after character varying,
    lifted boolean NOT NULL,
    created double precision NOT NULL,
    body bytea NOT NULL
);
ALTER TABLE ONLY calls ALTER COLUMN id SET DEFAULT nextval('calls_id_seq'::regclass);
ALTER TABLE ONLY turns ALTER COLUMN id SET DEFAULT nextval('turns_id_seq'::regclass);
ALTER TABLE ONLY alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY conversations
    ADD CONSTRAINT conversations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY drafts
    ADD CONSTRAINT drafts_pkey PRIMARY KEY (id, node);
ALTER TABLE ONLY holdings
    ADD CONSTRAINT holdings_pkey PRIMARY KEY (conversation, item);
ALTER TABLE ONLY items
    ADD CONSTRAINT items_pkey PRIMARY KEY (key);
ALTER TABLE ONLY keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY outputs
    ADD CONSTRAINT outputs_pkey PRIMARY KEY (response, id);
ALTER TABLE ONLY posts
    ADD CONSTRAINT posts_pkey PRIMARY KEY (conversation, "position");
ALTER TABLE ONLY responses
    ADD CONSTRAINT responses_pkey PRIMARY KEY (id);
ALTER TABLE ONLY secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (conversation, id);
ALTER TABLE ONLY settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (name);
ALTER TABLE ONLY threads
    ADD CONSTRAINT threads_pkey PRIMARY KEY (conversation);
ALTER TABLE ONLY turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (id);
ALTER TABLE ONLY verdicts
    ADD CONSTRAINT verdicts_pkey PRIMARY KEY (id, conversation);
CREATE INDEX ix_calls_conversation ON calls USING btree (conversation);
CREATE INDEX ix_conversations_family ON conversations USING btree (family);
CREATE INDEX ix_conversations_handle ON conversations USING btree (handle);
CREATE INDEX ix_conversations_tenant ON conversations USING btree (tenant, created);
CREATE INDEX ix_drafts_conversation ON drafts USING btree (conversation);
CREATE INDEX ix_holdings_item ON holdings USING btree (item);
CREATE INDEX ix_outputs_id ON outputs USING btree (id);
CREATE INDEX ix_posts_id ON posts USING btree (id);
CREATE INDEX ix_responses_conversation ON responses USING btree (conversation);
CREATE INDEX ix_secrets_tenant ON secrets USING btree (tenant, kind, version);
CREATE INDEX ix_turns_anchor ON turns USING btree (anchor, id);
CREATE INDEX ix_turns_conversation ON turns USING btree (conversation, id);
CREATE INDEX ix_turns_tail ON turns USING btree (tail, id);
CREATE INDEX ix_verdicts_after ON verdicts USING btree (after);
CREATE INDEX ix_verdicts_conversation ON verdicts USING btree (conversation);
CREATE INDEX ix_verdicts_family ON verdicts USING btree (family);
ALTER TABLE ONLY calls
    ADD CONSTRAINT calls_conversation_fkey FOREIGN KEY (conversation) REFERENCES conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY holdings
    ADD CONSTRAINT holdings_conversation_fkey FOREIGN KEY (conversation) REFERENCES conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY holdings
    ADD CONSTRAINT holdings_item_fkey FOREIGN KEY (item) REFERENCES items(key);
ALTER TABLE ONLY outputs
    ADD CONSTRAINT outputs_response_fkey FOREIGN KEY (response) REFERENCES responses(id) ON DELETE CASCADE;
ALTER TABLE ONLY posts
    ADD CONSTRAINT posts_conversation_fkey FOREIGN KEY (conversation) REFERENCES threads(conversation) ON DELETE CASCADE;
ALTER TABLE ONLY responses
    ADD CONSTRAINT responses_conversation_fkey FOREIGN KEY (conversation) REFERENCES conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY secrets
    ADD CONSTRAINT secrets_conversation_fkey FOREIGN KEY (conversation) REFERENCES conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY threads
    ADD CONSTRAINT threads_conversation_fkey FOREIGN KEY (conversation) REFERENCES conversations(id) ON DELETE CASCADE;
ALTER TABLE ONLY turns
    ADD CONSTRAINT turns_conversation_fkey FOREIGN KEY (conversation) REFERENCES conversations(id) ON DELETE CASCADE;
