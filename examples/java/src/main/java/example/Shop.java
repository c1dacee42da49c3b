package example;

import com.alibaba.csp.sentinel.Entry;
import com.alibaba.csp.sentinel.SphU;
import com.alibaba.csp.sentinel.cluster.ClusterStateManager;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientAssignConfig;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientConfig;
import com.alibaba.csp.sentinel.cluster.client.config.ClusterClientConfigManager;
import com.alibaba.csp.sentinel.datasource.redis.RedisDataSource;
import com.alibaba.csp.sentinel.datasource.redis.config.RedisConnectionConfig;
import com.alibaba.csp.sentinel.slots.block.BlockException;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRuleManager;
import com.google.gson.Gson;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;

/** Answers /orders and /search, each guarded by Sentinel, and lists the rules it holds at /rules. */
public final class Shop {
    private static final String HOST = "127.0.0.1";
    private static final Gson JSON = new Gson();

    static void main() throws IOException {
        // Sentinel announces the application's name to the token server as its namespace.
        System.setProperty("project.name", "shop");
        followRules(Integer.getInteger("redis.port", 6379));
        askForTokens(Integer.getInteger("token.port", 18730), Integer.getInteger("token.timeout", 200));

        HttpServer server = HttpServer.create(new InetSocketAddress(HOST, Integer.getInteger("port", 8080)), 0);
        for (String resource : List.of("orders", "search")) {
            server.createContext("/" + resource, exchange -> serve(exchange, resource));
        }
        server.createContext("/rules", exchange -> reply(exchange, 200, FlowRuleManager.getRules().stream()
                .map(FlowRule::getResource).sorted().toList().toString()));
        server.start();
        IO.println("Listening on http://" + HOST + ":" + server.getAddress().getPort());
    }

    /** The key and channel are those of the token server's --export URL. */
    private static void followRules(int redisPort) {
        RedisConnectionConfig redis = RedisConnectionConfig.builder().withHost(HOST).withPort(redisPort).build();
        RedisDataSource<List<FlowRule>> source = new RedisDataSource<>(redis, "shop-flow-rules", "shop-flow",
                text -> text == null ? List.of() : List.of(JSON.fromJson(text, FlowRule[].class)));
        FlowRuleManager.register2Property(source.getProperty());
    }

    private static void askForTokens(int port, int timeoutMs) {
        ClusterClientConfigManager.applyNewAssignConfig(new ClusterClientAssignConfig(HOST, port));
        ClusterClientConfigManager.applyNewConfig(new ClusterClientConfig().setRequestTimeout(timeoutMs));
        ClusterStateManager.applyState(ClusterStateManager.CLUSTER_CLIENT);
    }

    private static void serve(HttpExchange exchange, String resource) throws IOException {
        try (Entry _ = SphU.entry(resource)) {
            reply(exchange, 200, "ok");
        } catch (BlockException _) {
            reply(exchange, 429, "too many requests");
        }
    }

    private static void reply(HttpExchange exchange, int status, String text) throws IOException {
        byte[] body = (text + "\n").getBytes(StandardCharsets.UTF_8);
        exchange.sendResponseHeaders(status, body.length);
        try (exchange) {
            exchange.getResponseBody().write(body);
        }
    }
}
