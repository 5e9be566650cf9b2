// Generated. To update: make console

export interface Nothing {
}

export interface Rights {
  edit: boolean;
  moveAliases: boolean;
  manageKeys: boolean;
  call: boolean;
}

export interface Session {
  target: string;
  context: string;
  rights: Rights;
}

export interface Names {
  names: Array<string>;
}

export interface Totals {
  calls: number;
  errors: number;
  p50: number | null;
  p99: number | null;
}

export interface FunctionRow {
  name: string;
  runtime: string;
  health: "degraded" | "deploying" | "failing" | "healthy";
  summary: string;
  totals: Totals;
  calls: Array<number>;
  errors: Array<number>;
  workers: number;
  queued: number;
  deadLetters: number;
}

export interface FailingTrigger {
  kind: string;
  name: string;
  message: string;
}

export interface Overview {
  functions: Array<FunctionRow>;
  totals: Totals | null;
  isCounting: boolean;
  triggers: Array<FailingTrigger>;
  notes: Array<string>;
}

export interface Named {
  name: string;
}

export interface Problem {
  title: string;
  detail: string;
  isError: boolean;
}

export interface Readiness {
  state: "failing" | "ready" | "waiting";
  message: string;
}

export interface Route {
  name: string;
  owner: "" | "pulumi" | "spec";
  targets: Record<string, number>;
  readiness: Readiness;
  url: string;
  isPrefix: boolean;
  keepsPrefix: boolean;
  methods: Array<string>;
  auth: string;
  issuer: string;
  rateLimit: string;
  corsOrigins: Array<string>;
}

export interface Timer {
  name: string;
  owner: "" | "pulumi" | "spec";
  targets: Record<string, number>;
  readiness: Readiness;
  cron: string;
  lastRun: number | null;
  lastState: string;
  nextRun: number | null;
}

export interface Queue {
  name: string;
  owner: "" | "pulumi" | "spec";
  targets: Record<string, number>;
  readiness: Readiness;
  broker: string;
  topic: string;
  backlog: number | null;
  failures: number;
  lastError: string;
  lastErrorTime: number | null;
}

export interface Watch {
  name: string;
  owner: "" | "pulumi" | "spec";
  targets: Record<string, number>;
  readiness: Readiness;
  watched: string;
  skipped: number;
}

export interface Triggers {
  routes: Array<Route>;
  timers: Array<Timer>;
  queues: Array<Queue>;
  watches: Array<Watch>;
}

export interface Worker {
  name: string;
  state: string;
  isReady: boolean;
  revision: string;
  started: number | null;
  message: string;
}

export interface Row {
  id: string;
  function: string;
  kind: "async" | "sync" | "timer";
  trigger: string;
  state: "cancelled" | "failed" | "queued" | "running" | "skipped" | "succeeded";
  request: string;
  created: number;
  seconds: number | null;
  attempts: number;
  error: string;
}

export interface Setting {
  key: "memory" | "scale.calls" | "scale.max" | "scale.min" | "timeout";
  value: string;
  default: string;
}

export interface Variable {
  name: string;
  value: string;
  source: string;
}

export interface Settings {
  editable: Array<Setting>;
  variables: Array<Variable>;
  facts: Array<[string, string]>;
}

export interface FunctionPage {
  name: string;
  runtime: string;
  owner: "" | "pulumi" | "spec";
  health: "degraded" | "deploying" | "failing" | "healthy";
  summary: string;
  revision: string;
  rollback: string;
  problems: Array<Problem>;
  aliases: Array<string>;
  triggers: Triggers;
  workers: Array<Worker>;
  workerCount: number;
  failures: Array<Row>;
  settings: Settings;
  notes: Array<string>;
}

export interface SeriesQuery {
  name: string;
  period: "day" | "hour" | "week";
}

export interface Series {
  step: number;
  times: Array<number>;
  points: Array<Totals>;
  totals: Totals;
}

export interface File {
  path: string;
  size: number;
  text: string | null;
}

export interface Code {
  files: Array<File>;
}

export interface Revision {
  name: string;
  created: number | null;
  isServing: boolean;
  versions: Array<string>;
  changes: Array<string>;
}

export interface Version {
  name: string;
  published: number | null;
  description: string;
  changes: Array<string>;
}

export interface Alias {
  name: string;
  owner: "" | "pulumi" | "spec";
  shares: Record<string, number>;
  previous: string;
  isDefault: boolean;
  readiness: Readiness;
}

export interface Canary {
  name: string;
  old: string;
  new: string;
  status: string;
  weight: number;
  message: string;
}

export interface Versions {
  revisions: Array<Revision>;
  versions: Array<Version>;
  aliases: Array<Alias>;
  canaries: Array<Canary>;
  isRolledBack: boolean;
}

export interface ListQuery {
  function?: string;
  within?: number;
  state?: "cancelled" | "failed" | "queued" | "running" | "skipped" | "succeeded" | null;
  kind?: "async" | "sync" | "timer" | null;
  timer?: string;
  parent?: string;
  logId?: string;
  cursor?: string;
}

export interface Rows {
  rows: Array<Row>;
  cursor: string;
}

export interface Identified {
  id: string;
}

export interface Attempt {
  number: number;
  started: number;
  seconds: number | null;
  status: number;
  revision: string;
  worker: string;
  error: string;
  traceback: string;
}

export interface Body {
  text: string | null;
  size: number;
  isCut: boolean;
}

export interface Input {
  query: string;
  headers: Array<[string, string]>;
  body: Body;
}

export interface Reply {
  status: number;
  reason: string;
  headers: Array<[string, string]>;
  body: Body;
}

export interface Detail {
  row: Row;
  qualifier: string;
  reason: string;
  parent: string;
  requestId: string;
  logId: string;
  finished: number | null;
  nextAttempt: number | null;
  attempts: Array<Attempt>;
  input: Input | null;
  result: Reply | null;
  spawned: Rows;
  notes: Array<string>;
}

export interface Query {
  function?: string;
  search?: string;
  since?: number;
}

export interface Line {
  key: string;
  time: number;
  function: string;
  worker: string;
  text: string;
  call: string;
}

export interface Log {
  lines: Array<Line>;
  notes: Array<string>;
  isCut: boolean;
  nextSince: number;
}

export interface CallQuery {
  function: string;
  call: string;
  created?: number;
  started?: number;
  ended?: number;
}

export interface ApiKey {
  name: string;
  owner: "" | "pulumi" | "spec";
  routes: Array<string>;
  tools: boolean;
  created: number | null;
}

export interface TriggersPage {
  routes: Array<Route>;
  timers: Array<Timer>;
  queues: Array<Queue>;
  watches: Array<Watch>;
  keys: Array<ApiKey>;
}

export interface Check {
  name: string;
  result: "failed" | "ok" | "skipped";
  detail: string;
}

export interface Service {
  name: string;
  available: number;
  wanted: number;
}

export interface Pool {
  name: string;
  image: string;
  size: number;
  spare: number;
  inUse: number;
  functions: number;
  readiness: Readiness;
}

export interface Memory {
  taken: number;
  budget: number;
  waitingStarts: number;
  platform: number | null;
}

export interface Stored {
  archives: number | null;
  invocations: number | null;
  invocationBytes: number | null;
}

export interface Platform {
  version: string;
  clientVersion: string;
  isCluster: boolean;
  routerUrl: string;
  checks: Array<Check>;
  services: Array<Service>;
  pools: Array<Pool>;
  memory: Memory | null;
  stored: Stored;
  notes: Record<string, Array<string>>;
}

export interface TestRequest {
  name: string;
  alias?: string;
  method?: "CONNECT" | "DELETE" | "GET" | "HEAD" | "OPTIONS" | "PATCH" | "POST" | "PUT" | "TRACE";
  path?: string;
  headers?: string;
  body?: string;
  isAsync?: boolean;
}

export interface Outcome {
  function: string;
  reply: Reply;
  started: number;
  seconds: number;
  requestId: string;
  invocation: string;
}

export interface Edit {
  name: string;
  values?: Record<string, string>;
  variables?: Record<string, string | null>;
}

export interface Rollback {
  name: string;
  to: string | null;
}

export interface Move {
  name: string;
  alias: string;
  version: string;
}

export interface Matching {
  function?: string;
  within?: number;
}

export interface Retried {
  count: number;
}

export interface NewKey {
  name: string;
  routes: Array<string>;
  tools?: boolean;
}

export interface CreatedKey {
  key: string;
}

export interface Failure {
  cause: "forbidden" | "missing" | "refused" | "signed-out" | "unreachable";
  message: string;
}

export interface Reads {
  "session": { takes: Nothing; gives: Session };
  "namespaces": { takes: Nothing; gives: Names };
  "overview": { takes: Nothing; gives: Overview };
  "function-names": { takes: Nothing; gives: Names };
  "function": { takes: Named; gives: FunctionPage };
  "series": { takes: SeriesQuery; gives: Series };
  "code": { takes: Named; gives: Code };
  "versions": { takes: Named; gives: Versions };
  "invocations": { takes: ListQuery; gives: Rows };
  "invocation": { takes: Identified; gives: Detail };
  "logs": { takes: Query; gives: Log };
  "call-logs": { takes: CallQuery; gives: Log };
  "triggers": { takes: Nothing; gives: TriggersPage };
  "platform": { takes: Nothing; gives: Platform };
}

export interface Writes {
  "send": { takes: TestRequest; gives: Outcome };
  "run-timer": { takes: Named; gives: Outcome };
  "edit": { takes: Edit; gives: Nothing };
  "roll-back": { takes: Rollback; gives: Nothing };
  "move-alias": { takes: Move; gives: Nothing };
  "retry": { takes: Identified; gives: Nothing };
  "retry-all": { takes: Matching; gives: Retried };
  "cancel": { takes: Identified; gives: Nothing };
  "create-key": { takes: NewKey; gives: CreatedKey };
  "revoke-key": { takes: Named; gives: Nothing };
}
