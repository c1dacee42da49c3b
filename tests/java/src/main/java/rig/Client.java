package rig;

import com.alibaba.csp.sentinel.Entry;
import com.alibaba.csp.sentinel.EntryType;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.cluster.ClusterStateManager;
import com.alibaba.csp.sentinel.cluster.TokenResult;
import com.alibaba.csp.sentinel.cluster.TokenResultStatus;
import com.alibaba.csp.sentinel.cluster.client.ClientConstants;
import com.alibaba.csp.sentinel.cluster.client.ClusterTokenClient;
import com.alibaba.csp.sentinel.cluster.client.TokenClientProvider;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientAssignConfig;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientConfig;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientConfigManager;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.flow.ClusterFlowConfig;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRuleManager;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowClusterConfig;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRuleManager;
import java.lang.reflect.Field;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;

/**
 * An application guarded by the stock token client. Arguments: the server's port, and the timeout in ms.
 *
 * <p>Each line of input is a run, answered by a line of JSON. Its tab-separated fields are flowId, threads,
 * most calls, most milliseconds, and then any "type:value" parameters, which make it a param-flow run.
 * The client's own copy of a rule admits nothing, so every admitted call was admitted by the server.
 */
public final class Client {
    private static final String RESOURCE = "guarded";
    private static final LongAdder admitted = new LongAdder();
    private static final LongAdder refused = new LongAdder();
    private static final LongAdder timedOut = new LongAdder();
    private static final LongAdder fellBack = new LongAdder();

    public static void main(String[] arguments) throws Exception {
        connect(Integer.parseInt(arguments[0]), Integer.parseInt(arguments[1]));
        watchStatuses();
        System.out.println("{}");
        Scanner input = new Scanner(System.in, StandardCharsets.UTF_8);
        while (input.hasNextLine()) {
            String[] fields = input.nextLine().split("\t");
            Object[] values = Arrays.stream(fields).skip(4).map(Client::parseValue).toArray();
            loadRule(Long.parseLong(fields[0]), values.length > 0);
            run(Integer.parseInt(fields[1]), Long.parseLong(fields[2]), Long.parseLong(fields[3]), values);
        }
        System.exit(0);
    }

    private static void connect(int port, int timeoutMs) throws InterruptedException {
        ClusterClientConfigManager.applyNewAssignConfig(new ClusterClientAssignConfig("127.0.0.1", port));
        ClusterClientConfigManager.applyNewConfig(new ClusterClientConfig().setRequestTimeout(timeoutMs));
        ClusterStateManager.applyState(ClusterStateManager.CLUSTER_CLIENT);
        long deadline = System.currentTimeMillis() + 60_000;
        while (TokenClientProvider.getClient().getState() != ClientConstants.CLIENT_STATUS_STARTED) {
            if (System.currentTimeMillis() > deadline) {
                System.err.println("No token server answers on port " + port);
                System.exit(1);
            }
            Thread.sleep(10);
        }
    }

    /** SphU hides whether a call fell back, so count the results on their way from the stock client. */
    private static void watchStatuses() throws ReflectiveOperationException {
        ClusterTokenClient stock = TokenClientProvider.getClient();
        Field provided = TokenClientProvider.class.getDeclaredField("client");
        provided.setAccessible(true);
        Class<?>[] interfaces = {ClusterTokenClient.class};
        provided.set(null, Proxy.newProxyInstance(Client.class.getClassLoader(), interfaces, (_, method, given) -> {
            Object result = method.invoke(stock, given);
            if (result instanceof TokenResult token) {
                switch (token.getStatus()) {
                    case TokenResultStatus.OK, TokenResultStatus.BLOCKED, TokenResultStatus.SHOULD_WAIT -> { }
                    case TokenResultStatus.FAIL -> timedOut.increment();
                    default -> fellBack.increment();
                }
            }
            return result;
        }));
    }

    private static Object parseValue(String typed) {
        String[] parts = typed.split(":", 2);
        return switch (parts[0]) {
            case "int" -> Integer.valueOf(parts[1]);
            case "long" -> Long.valueOf(parts[1]);
            case "byte" -> Byte.valueOf(parts[1]);
            case "short" -> Short.valueOf(parts[1]);
            case "float" -> Float.valueOf(parts[1]);
            case "double" -> Double.valueOf(parts[1]);
            case "boolean" -> Boolean.valueOf(parts[1]);
            case "String" -> parts[1];
            default -> throw new IllegalArgumentException("Unknown type in " + typed);
        };
    }

    private static void loadRule(long flowId, boolean perValue) {
        FlowRule flow = new FlowRule(RESOURCE).setCount(0).setClusterMode(true)
                .setClusterConfig(new ClusterFlowConfig().setFlowId(flowId).setFallbackToLocalWhenFail(true));
        ParamFlowRule param = new ParamFlowRule(RESOURCE).setParamIdx(0).setCount(0).setClusterMode(true)
                .setClusterConfig(new ParamFlowClusterConfig().setFlowId(flowId).setFallbackToLocalWhenFail(true));
        FlowRuleManager.loadRules(perValue ? List.of() : List.of(flow));
        ParamFlowRuleManager.loadRules(perValue ? List.of(param) : List.of());
    }

    private static void run(int threads, long calls, long millis, Object[] values) throws Exception {
        AtomicLong left = new AtomicLong(calls);
        Object[] arguments = values.length > 1 ? new Object[] {List.of(values)} : values;
        long started = System.nanoTime();
        Callable<Void> caller = () -> {
            while (left.getAndDecrement() > 0 && System.nanoTime() - started < millis * 1_000_000) {
                try (Entry _ = SphU.entry(RESOURCE, EntryType.OUT, 1, arguments)) {
                    admitted.increment();
                } catch (BlockException _) {
                    refused.increment();
                }
            }
            return null;
        };
        try (ExecutorService pool = Executors.newFixedThreadPool(threads)) {
            for (Future<Void> done : pool.invokeAll(Collections.nCopies(threads, caller))) {
                done.get();
            }
        }
        long late = timedOut.sumThenReset();
        long undecided = fellBack.sumThenReset();
        System.out.println("{\"admitted\": " + admitted.sumThenReset()
                + ", \"blocked\": " + (refused.sumThenReset() - late - undecided)
                + ", \"timed_out\": " + late + ", \"fell_back\": " + undecided
                + ", \"seconds\": " + (System.nanoTime() - started) / 1e9 + "}");
    }
}
