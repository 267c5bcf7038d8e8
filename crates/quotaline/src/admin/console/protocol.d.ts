// The JSON of admin.proto, as far as the console reads it. Times are RFC 3339, and durations such as "1.5s".

type Entry = { key: string; value: string };
type Paged = { next_page_token: string };

type Access = {
  name: string;
  role: string;
  database: string;
  database_problem: string;
  read_only_reason: string;
};

type Peak = { limit: string; capacity: number; used: number };

type Counts = { allowed: number; denied: number; shadow_denied?: number };

type PolicyActivity = Required<Counts> & {
  name: string;
  shadow: boolean;
  run_time: boolean;
  limits: string[];
  peaks: Peak[];
};

type DomainActivity = Counts & {
  name: string;
  envoy_format: boolean;
  names_tenants: boolean;
  degraded: number;
  policies: PolicyActivity[];
};

type Valkey = {
  shards: number;
  shards_down: number;
  batches: number;
  failures: number;
  queued: number;
  write_backs: number;
  evicts_keys: boolean;
};

type StoreHealth = {
  counters: number;
  max_counters: number;
  evicted: number;
  refused: number;
  valkey?: Valkey;
};

type Activity = { start_time: string; uptime: string; domains: DomainActivity[]; store: StoreHealth };

type LimitStatus = {
  policy: string;
  limit: number;
  period: string;
  used?: number;
  remaining?: number;
  reset_after: string;
  exceeded: boolean;
  shadow: boolean;
  burst?: number;
  in_flight: boolean;
};

type AppliedPolicy = {
  policy: string;
  location: string;
  shadow: boolean;
  replaces: string[];
  limits: string[];
  counter: Entry[];
};

type Explanation = {
  allowed: boolean;
  retry_after?: string;
  limits: LimitStatus[];
  degraded: boolean;
  applied: AppliedPolicy[];
  skipped: { policy: string; location: string; reason: string }[];
  skipped_count: number;
  paths: string[];
  missing_attributes: string[];
};

type RunTimePolicy = {
  domain: string;
  name: string;
  text: string;
  revision: number;
  expire_time?: string;
  update_time: string;
  updated_by: string;
  on_behalf_of: string;
  problem: string;
};

type TopKey = { domain: string; policy: string; key: Entry[]; calls: number; denied: number };

type AuditEntry = {
  id: number;
  time: string;
  actor: string;
  on_behalf_of: string;
  action: string;
  domain: string;
  target: string;
  before: string;
  after: string;
  reason: string;
  outcome: string;
  expire_time?: string;
};

type Violation = {
  domain: string;
  tenant: string;
  endpoint: string;
  policy: string;
  count: number;
  limit: number;
  period?: string;
  last_time: string;
  alerted: boolean;
};

type Replies = {
  GetAccess: Access;
  GetActivity: Activity;
  GetPolicyText: { text: string; location: string };
  ExplainCall: Explanation;
  PutPolicy: { policy: RunTimePolicy; warnings: string[] };
  DeletePolicy: { policy: RunTimePolicy };
  ListPolicies: Paged & { policies: RunTimePolicy[] };
  ListTopKeys: { busiest: TopKey[]; most_denied: TopKey[]; window: string; sampled: boolean };
  ListAudit: Paged & { entries: AuditEntry[] };
  ListViolations: Paged & { violations: Violation[] };
};
