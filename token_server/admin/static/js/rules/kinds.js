// The form of each kind of rule. The server alone judges values, so a field says only how it is asked for.
//
// A field has a `path` in the normal form and a `label`. It is text unless it has `choices`, `items`, or a
// boolean `initial`. `when(values)` hides it where it means nothing; `more` folds it away. A path that starts
// with "$" is no field of the rule: `read` works it out, `write` turns it into fields, and it shows their
// `faults`. A field that an edit hides goes back to its default, unless it is one to `keep`.

export const valueAt = (rule, path) => path.split(".").reduce((holder, name) => holder?.[name], rule);

const SLIDING = { second: 1, minute: 60, hour: 3600 };
const PERIODS = ["hour", "day", "month"];

const isRate = (values) => values.$per !== "flight";
const isCalendar = (values) => values.$per.startsWith("calendar-");
const isSliding = (values) => isRate(values) && !isCalendar(values);
const isCluster = (values) => values.clusterMode;
const behaves = (...ways) => (values) => isSliding(values) && ways.includes(values.controlBehavior);
const numbered = (...labels) => labels.map((label, position) => [position, label]);

const resource = { path: "resource", label: "Resource", wide: true, hint: "The name that callers ask for." };
const regex = { path: "regex", label: "The resource is a regular expression", initial: false, more: true,
  hint: "Each resource that it matches is counted separately." };
const shadow = { path: "shadow", label: "Shadow", initial: false,
  hint: "Report what the rule would refuse, and refuse nothing." };
const showValues = { path: "showValues", label: "Show values unmasked", initial: false, more: true,
  hint: "Leave this off if the values are API keys or personal data." };
const scope = { path: "clusterMode", label: "Counted", initial: true,
  choices: [[true, "Across the cluster"], [false, "In each process"]] };
const onRedisFailure = { path: "onRedisFailure", label: "While Redis is away", more: true, when: isCluster,
  choices: [["local", "Admit this node's share"], ["allow", "Admit everything"], ["deny", "Refuse everything"]] };
const callers = { path: "limitApp", label: "Callers", initial: "default", more: true,
  hint: "“default” is everyone together. Or name one origin, or “other” for each unnamed one." };
const rejectOrPace = { path: "controlBehavior", label: "Over the limit", when: isSliding,
  choices: [[0, "Refuse"], [2, "Pace evenly"]] };
const burst = (path) => ({ path, label: "Burst", numeric: true, initial: 0, when: behaves(0, 1, 3),
  hint: "Extra calls that a quiet spell earns." });
const longestWait = (path, initial, when) => ({ path, label: "Longest wait (ms)", numeric: true, initial, when });

/** The count and its window. One choice stands for the grade, the window's length and the period. */
function amount(windowPath, { calendar }) {
  const per = {
    path: "$per",
    label: "Per",
    faults: ["grade", "period", windowPath],
    choices: [
      ["second", "Second"], ["minute", "Minute"], ["hour", "Hour, sliding"], ["custom", "Number of seconds…"],
      ...(calendar ? PERIODS.map((period) => [`calendar-${period}`, `Calendar ${period}`]) : []),
      ["flight", "At a time (calls in flight)"],
    ],
    read(rule) {
      if (rule.grade === 0) return "flight";
      if (rule.period) return `calendar-${rule.period}`;
      return Object.keys(SLIDING).find((unit) => SLIDING[unit] === (rule[windowPath] ?? 1)) ?? "custom";
    },
    write(rule, values) {
      rule.grade = isRate(values) ? 1 : 0;
      if (calendar) rule.period = isCalendar(values) ? values.$per.replace("calendar-", "") : null;
      if (values.$per !== "custom") rule[windowPath] = SLIDING[values.$per] > 1 ? SLIDING[values.$per] : null;
    },
  };
  return [
    { path: "count", label: "Limit", numeric: true, hint: "0 refuses every call." },
    per,
    { path: windowPath, label: "Window (seconds)", numeric: true, required: true,
      when: (values) => values.$per === "custom" },
    ...(calendar ? [{ path: "timezone", label: "Time zone", initial: "UTC", when: isCalendar,
      hint: "Such as Europe/Paris." }] : []),
  ];
}

function clusterConfig({ fallsBack }) {
  const shared = { when: isCluster, keep: true, more: true };
  const averages = (values) => values.$per === "second" || values["clusterConfig.windowIntervalMs"] !== "1000";
  return [
    { ...shared, path: "clusterConfig.flowId", label: "flowId", numeric: true, more: false,
      hint: "Java clients ask by this id. Others need none." },
    { ...shared, path: "clusterConfig.thresholdType", label: "The limit is",
      choices: [[1, "The total"], [0, "Multiplied by connected clients"]] },
    { ...shared, path: "clusterConfig.windowIntervalMs", label: "Averaged over (ms)", numeric: true, initial: 1000,
      when: (values) => isCluster(values) && averages(values) },
    { ...shared, path: "clusterConfig.sampleCount", label: "Buckets in the window", numeric: true, initial: 10,
      when: (values) => isCluster(values) && isSliding(values) },
    { ...shared, path: "clusterConfig.fallbackToLocalWhenFail", initial: fallsBack,
      label: "Java clients check locally when no server answers" },
  ];
}

const flow = [
  resource,
  ...amount("durationInSec", { calendar: true }),
  { ...rejectOrPace, choices: numbered("Refuse", "Refuse, warming up", "Pace evenly", "Pace, warming up") },
  { path: "warmUpPeriodSec", label: "Warm-up (seconds)", numeric: true, initial: 10, when: behaves(1, 3) },
  longestWait("maxQueueingTimeMs", 500, behaves(2, 3)),
  scope,
  callers,
  { path: "strategy", label: "Counts", more: true,
    choices: numbered("Calls to this resource", "Calls to a related resource", "Calls through one entrance") },
  { path: "refResource", label: "The other resource", more: true, when: (values) => values.strategy !== 0 },
  onRedisFailure,
  ...clusterConfig({ fallsBack: true }),
  shadow,
  regex,
];

const JAVA_TYPES = ["int", "long", "short", "byte", "float", "double", "boolean", "char"];

const paramFlow = [
  resource,
  ...amount("durationInSec", { calendar: true }),
  { path: "paramIdx", label: "Argument", initial: 0, hint: "Counted from 0; -1 is the last." },
  rejectOrPace,
  burst("burstCount"),
  longestWait("maxQueueingTimeMs", 0, behaves(2)),
  scope,
  callers,
  onRedisFailure,
  ...clusterConfig({ fallsBack: false }),
  { path: "paramFlowItemList", label: "Exceptions", noun: "exception", hint: "Values with a limit of their own.",
    items: [
      { path: "object", label: "Value" },
      { path: "count", label: "Its limit", numeric: true },
      { path: "classType", label: "Type", choices: [["java.lang.String", "text"], ...JAVA_TYPES.map((t) => [t, t])] },
    ] },
  shadow,
  showValues,
  regex,
];

const graded = (grade) => (values) => values.grade === grade;

const degrade = [
  resource,
  { path: "grade", label: "Opens on",
    choices: numbered("The share of slow calls", "The share of errors", "The number of errors") },
  { path: "count", numeric: true,
    label: (values) => ["Slow means over (ms)", "Share of errors (0 to 1)", "Errors allowed"][values.grade] },
  { path: "slowRatioThreshold", label: "Share of slow calls (0 to 1)", numeric: true, initial: 1, when: graded(0) },
  { path: "timeWindow", label: "Stays open for (seconds)", numeric: true, initial: 10 },
  { path: "minRequestAmount", label: "Fewest calls to judge by", numeric: true, initial: 5 },
  { path: "statIntervalMs", label: "Counted afresh every (ms)", numeric: true, initial: 1000 },
  shadow,
  regex,
];

const authority = [
  resource,
  { path: "strategy", label: "Effect", choices: numbered("Allow only these callers", "Refuse these callers") },
  { path: "limitApp", label: "Callers", hint: "Origins, separated by commas." },
  shadow,
  regex,
];

const threshold = (path, label) => ({ path, label, numeric: true, unset: -1, placeholder: "Not set" });

const system = [
  threshold("qps", "Calls a second"),
  threshold("maxThread", "Calls in flight"),
  threshold("avgRt", "Mean response time (ms)"),
  threshold("highestSystemLoad", "Load average"),
  threshold("highestCpuUsage", "CPU use (0 to 1)"),
  shadow,
];

const byValue = (values) => values.$by !== null;

const gateway = [
  { ...resource, label: "Route or API group", hint: null },
  ...amount("intervalSec", { calendar: false }),
  { path: "$by", label: "For", faults: ["paramItem", "paramItem.parseStrategy"],
    choices: [[null, "All requests together"], ...numbered("Each client IP", "Each host", "Each value of a header",
      "Each value of a URL parameter", "Each value of a cookie")],
    read: (rule) => rule.paramItem?.parseStrategy ?? null,
    write(rule, values) {
      rule.paramItem = byValue(values) ? { ...rule.paramItem, parseStrategy: values.$by } : null;
    } },
  { path: "paramItem.fieldName", when: (values) => values.$by >= 2,
    label: (values) => ["Header", "URL parameter", "Cookie"][values.$by - 2] ?? "Field" },
  rejectOrPace,
  burst("burst"),
  longestWait("maxQueueingTimeoutMs", 500, behaves(2)),
  scope,
  { path: "paramItem.pattern", label: "Only values that match", placeholder: "Every value", more: true, when: byValue },
  { path: "paramItem.matchStrategy", label: "Matched", more: true, when: byValue,
    choices: numbered("Exactly", "As a prefix", "As a regular expression", "Anywhere in the value") },
  { path: "resourceMode", label: "If a route and a group share the name", more: true,
    choices: numbered("The route", "The API group") },
  onRedisFailure,
  shadow,
  { ...showValues, when: byValue },
];

// Nesting changes nothing about which paths match.
const flatten = (items) => items.flatMap((item) => (item.items ? flatten(item.items) : [item]));

const apiGroup = [
  { path: "apiName", label: "Name", wide: true, hint: "HTTP limits use this name as their resource." },
  { path: "predicateItems", label: "Paths", noun: "path", read: (rule) => flatten(rule.predicateItems ?? [{}]),
    items: [
      { path: "pattern", label: "Path", placeholder: "/v1/orders" },
      { path: "matchStrategy", label: "Matched",
        choices: numbered("Exactly", "As an Ant pattern (/v1/**)", "As a regular expression") },
    ] },
];

export const KINDS = {
  flow: { label: "Flow", fields: flow, about: "Limit the calls to a resource: a rate, a quota, or calls in flight." },
  "param-flow": { label: "Per value", fields: paramFlow, about: "Limit each value of an argument, such as a user." },
  degrade: { label: "Breaker", fields: degrade, about: "Stop calling something that is slow or failing." },
  authority: { label: "Authority", fields: authority, about: "Allow or refuse callers by name." },
  system: { label: "System", fields: system, about: "Shed a process's inbound load when it is overloaded." },
  "gw-flow": { label: "HTTP limit", fields: gateway, about: "Limit requests to a route, in all or by IP or header." },
  "gw-api-group": { label: "API group", fields: apiGroup, about: "Name a set of paths for HTTP limits to use." },
};
