-- Runs on SQLite and on PostgreSQL. Times are microseconds since 1970, in UTC.
-- A released migration never changes: databases hold its checksum.

-- Whoever takes a number holds its row until the commit, so numbers become visible in their order.
CREATE TABLE quotaline_sequences (
    name TEXT PRIMARY KEY,
    last_id BIGINT NOT NULL,
    last_at BIGINT NOT NULL
);
INSERT INTO quotaline_sequences VALUES ('changes', 0, 0), ('alerts', 0, 0);

-- A deleted policy stays with an empty text, so that replicas learn of it.
CREATE TABLE quotaline_policies (
    domain TEXT NOT NULL,
    name TEXT NOT NULL,
    text TEXT NOT NULL,
    reverts_to TEXT NOT NULL,
    revision BIGINT NOT NULL,
    expires_at BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    updated_by TEXT NOT NULL,
    on_behalf_of TEXT NOT NULL,
    PRIMARY KEY (domain, name)
);
CREATE INDEX quotaline_policies_by_revision ON quotaline_policies (revision);

CREATE TABLE quotaline_audit (
    id BIGINT PRIMARY KEY,
    made_at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    on_behalf_of TEXT NOT NULL,
    reason TEXT NOT NULL,
    action TEXT NOT NULL,
    domain TEXT NOT NULL,
    target TEXT NOT NULL,
    state_before TEXT NOT NULL,
    state_after TEXT NOT NULL,
    expires_at BIGINT,
    outcome TEXT NOT NULL
);
CREATE INDEX quotaline_audit_by_target ON quotaline_audit (target, id);

CREATE TABLE quotaline_violations (
    minute BIGINT NOT NULL,
    domain TEXT NOT NULL,
    tenant TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    policy TEXT NOT NULL,
    denied BIGINT NOT NULL,
    -- Those of `denied` that no alert has covered.
    unalerted BIGINT NOT NULL,
    rate DOUBLE PRECISION NOT NULL,
    period_micros BIGINT NOT NULL,
    used BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    alerted_at BIGINT,
    PRIMARY KEY (minute, domain, tenant, endpoint, policy)
);
CREATE INDEX quotaline_violations_by_tenant ON quotaline_violations (tenant, minute);

CREATE TABLE quotaline_alerts (
    id BIGINT PRIMARY KEY,
    raised_at BIGINT NOT NULL,
    domain TEXT NOT NULL,
    tenant TEXT NOT NULL,
    denied BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    -- When the webhook is next tried. NULL once there is nothing left to deliver.
    due_at BIGINT
);
CREATE INDEX quotaline_alerts_by_tenant ON quotaline_alerts (tenant, raised_at);
CREATE INDEX quotaline_alerts_by_due ON quotaline_alerts (due_at);
