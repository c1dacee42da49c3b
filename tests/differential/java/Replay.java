import com.alibaba.csp.sentinel.Entry;
import com.alibaba.csp.sentinel.EntryType;
import com.alibaba.csp.sentinel.Env;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.context.ContextUtil;
import com.alibaba.csp.sentinel.node.OccupyTimeoutProperty;
import com.alibaba.csp.sentinel.node.SampleCountProperty;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.authority.AuthorityRule;
import com.alibaba.csp.sentinel.slots.block.authority.AuthorityRuleManager;
import com.alibaba.csp.sentinel.slots.block.degrade.DegradeRule;
import com.alibaba.csp.sentinel.slots.block.degrade.DegradeRuleManager;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRuleManager;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowItem;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRuleManager;
import com.alibaba.csp.sentinel.slots.system.SystemRule;
import com.alibaba.csp.sentinel.slots.system.SystemRuleManager;
import com.alibaba.csp.sentinel.slots.system.SystemStatusListener;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Takes rules and timed calls, a tab-separated line each, through stock Sentinel. "report" is answered. */
public final class Replay {
    private record Running(Entry entry, int count, Object[] args) { }

    private static final List<Object> rules = new ArrayList<>();
    private static final Map<String, Running> running = new HashMap<>();
    private static final List<String> waits = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        SampleCountProperty.updateSampleCount(10);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] fields = line.split("\t", -1);
            switch (fields[0]) {
                case "rule" -> rules.add(readRule(fields));
                case "load" -> load(Integer.parseInt(fields[1]));
                case "host" -> setHost(Double.parseDouble(fields[1]), Double.parseDouble(fields[2]));
                case "at" -> ManualTime.nowMs = Long.parseLong(fields[1]);
                case "enter" -> enter(fields);
                case "exit" -> exit(running.remove(fields[1]), Boolean.parseBoolean(fields[2]));
                case "report" -> report();
                default -> throw new IllegalArgumentException(line);
            }
        }
        System.exit(0);
    }

    private static Object readRule(String[] fields) throws ReflectiveOperationException {
        Object rule = switch (fields[1]) {
            case "flow" -> new FlowRule();
            case "param-flow" -> new ParamFlowRule();
            case "degrade" -> new DegradeRule();
            case "authority" -> new AuthorityRule();
            default -> new SystemRule();
        };
        for (int i = 2; i < fields.length; i += 2) {
            set(rule, fields[i], fields[i + 1]);
        }
        return rule;
    }

    private static void set(Object rule, String name, String value) throws ReflectiveOperationException {
        Method setter = Arrays.stream(rule.getClass().getMethods())
                .filter(method -> method.getName().equalsIgnoreCase("set" + name)).findFirst().orElseThrow();
        Object parsed = switch (setter.getParameterTypes()[0].getSimpleName()) {
            case "int", "Integer" -> Integer.valueOf(value);
            case "long" -> Long.valueOf(value);
            case "double" -> Double.valueOf(value);
            case "boolean" -> Boolean.valueOf(value);
            case "List" -> Arrays.stream(value.split(",")).map(item -> item.split("="))
                    .map(item -> new ParamFlowItem(item[0], Integer.valueOf(item[1]), "String")).toList();
            default -> value;
        };
        setter.invoke(rule, parsed);
    }

    private static <T> List<T> rulesOf(Class<T> kind) {
        return new ArrayList<>(rules.stream().filter(kind::isInstance).map(kind::cast).toList());
    }

    private static void load(int occupyTimeoutMs) {
        OccupyTimeoutProperty.updateTimeout(occupyTimeoutMs);
        FlowRuleManager.loadRules(rulesOf(FlowRule.class));
        ParamFlowRuleManager.loadRules(rulesOf(ParamFlowRule.class));
        DegradeRuleManager.loadRules(rulesOf(DegradeRule.class));
        AuthorityRuleManager.loadRules(rulesOf(AuthorityRule.class));
        SystemRuleManager.loadRules(rulesOf(SystemRule.class));
        rules.clear();
    }

    private static void setHost(double load, double cpu) throws ReflectiveOperationException {
        Field listener = SystemRuleManager.class.getDeclaredField("statusListener");
        listener.setAccessible(true);
        listener.set(null, new SystemStatusListener() {
            @Override
            public double getSystemAverageLoad() {
                return load;
            }

            @Override
            public double getCpuUsage() {
                return cpu;
            }
        });
    }

    /** Fields: id, resource, count, origin, entrance, priority, inbound, then the call's arguments. */
    private static void enter(String[] fields) {
        int count = Integer.parseInt(fields[3]);
        EntryType type = Boolean.parseBoolean(fields[7]) ? EntryType.IN : EntryType.OUT;
        Object[] args = Arrays.stream(fields).skip(8).map(Replay::readArgument).toArray();
        ManualTime.sleptNanos = 0;
        ContextUtil.enter(fields[5], fields[4]);
        try {
            if (Boolean.parseBoolean(fields[6])) {
                // There is no prioritized entry that can overlap with others on one thread.
                Env.sph.entryWithPriority(fields[2], type, count, true, args).exit(count, args);
            } else {
                running.put(fields[1], new Running(SphU.asyncEntry(fields[2], type, count, args), count, args));
            }
            waits.add(String.valueOf(ManualTime.sleptNanos / 1e6));
        } catch (BlockException refusal) {
            waits.add("null");
        } finally {
            ContextUtil.exit();
        }
    }

    private static Object readArgument(String text) {
        return text.isEmpty() ? null : text.contains(",") ? List.of(text.split(",")) : text;
    }

    private static void exit(Running call, boolean failed) {
        if (call != null) {
            call.entry().setError(failed ? new RuntimeException() : null);
            call.entry().exit(call.count(), call.args());
        }
    }

    private static void report() {
        System.out.println("{\"waits\": " + waits + "}");
        waits.clear();
    }
}
