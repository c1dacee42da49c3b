package rig;

import com.alibaba.csp.sentinel.cluster.flow.rule.ClusterFlowRuleManager;
import com.alibaba.csp.sentinel.cluster.flow.rule.ClusterParamFlowRuleManager;
import com.alibaba.csp.sentinel.cluster.server.codec.netty.NettyRequestDecoder;
import com.alibaba.csp.sentinel.cluster.server.codec.netty.NettyResponseEncoder;
import com.alibaba.csp.sentinel.cluster.server.config.ClusterServerConfigManager;
import com.alibaba.csp.sentinel.cluster.server.config.ServerFlowConfig;
import com.alibaba.csp.sentinel.cluster.server.connection.ConnectionPool;
import com.alibaba.csp.sentinel.cluster.server.handler.TokenServerHandler;
import com.alibaba.csp.sentinel.init.InitExecutor;
import com.alibaba.csp.sentinel.slots.block.ClusterRuleConstant;
import com.alibaba.csp.sentinel.slots.block.flow.ClusterFlowConfig;
import com.alibaba.csp.sentinel.slots.block.flow.FlowRule;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowClusterConfig;
import com.alibaba.csp.sentinel.slots.block.flow.param.ParamFlowRule;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.PooledByteBufAllocator;
import io.netty.channel.Channel;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.handler.codec.LengthFieldBasedFrameDecoder;
import io.netty.handler.codec.LengthFieldPrepender;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;
import java.util.Set;

/**
 * Sentinel's own token server for the namespace given as the argument, with maxAllowedQps lifted.
 *
 * <p>SentinelDefaultTokenServer can only bind every interface, so this binds loopback and puts the stock
 * handlers behind it, with the stock threads and socket options. It prints its port as JSON. Each line of
 * input replaces the rules, as words of the form "flow:flowId:count" or "param-flow:flowId:count".
 */
public final class StockServer {
    private static final int SOCKET_BUFFER_BYTES = 32 * 1024;
    private static final int MAX_FRAME_BYTES = 1024;

    public static void main(String[] arguments) throws InterruptedException {
        String namespace = arguments[0];
        InitExecutor.doInit();
        ClusterServerConfigManager.loadGlobalFlowConfig(new ServerFlowConfig().setMaxAllowedQps(1e12));
        ClusterServerConfigManager.loadServerNamespaceSet(Set.of(namespace));
        System.out.println("{\"port\": " + listen() + "}");
        Scanner input = new Scanner(System.in);
        while (input.hasNextLine()) {
            loadRules(namespace, input.nextLine().split(" "));
            System.out.println("{}");
        }
        System.exit(0);
    }

    private static int listen() throws InterruptedException {
        ConnectionPool connections = new ConnectionPool();
        Channel listener = new ServerBootstrap()
                .channel(NioServerSocketChannel.class)
                .group(new NioEventLoopGroup(1), new NioEventLoopGroup()) // Two workers a core, as in stock.
                .option(ChannelOption.SO_BACKLOG, 128)
                .childOption(ChannelOption.TCP_NODELAY, true)
                .childOption(ChannelOption.SO_RCVBUF, SOCKET_BUFFER_BYTES)
                .childOption(ChannelOption.SO_SNDBUF, SOCKET_BUFFER_BYTES)
                .childOption(ChannelOption.ALLOCATOR, PooledByteBufAllocator.DEFAULT)
                .childHandler(new ChannelInitializer<Channel>() {
                    @Override
                    protected void initChannel(Channel client) {
                        client.pipeline().addLast(
                                new LengthFieldBasedFrameDecoder(MAX_FRAME_BYTES, 0, 2, 0, 2),
                                new NettyRequestDecoder(),
                                new LengthFieldPrepender(2),
                                new NettyResponseEncoder(),
                                new TokenServerHandler(connections));
                    }
                })
                .bind("127.0.0.1", 0).sync().channel();
        return ((InetSocketAddress) listener.localAddress()).getPort();
    }

    private static void loadRules(String namespace, String[] words) {
        List<FlowRule> flows = new ArrayList<>();
        List<ParamFlowRule> params = new ArrayList<>();
        int global = ClusterRuleConstant.FLOW_THRESHOLD_GLOBAL;
        for (String word : words) {
            String[] fields = word.split(":");
            long flowId = Long.parseLong(fields[1]);
            double count = Double.parseDouble(fields[2]);
            if (fields[0].equals("flow")) {
                flows.add(new FlowRule("rule-" + flowId).setCount(count).setClusterMode(true)
                        .setClusterConfig(new ClusterFlowConfig().setFlowId(flowId).setThresholdType(global)));
            } else {
                params.add(new ParamFlowRule("rule-" + flowId).setParamIdx(0).setCount(count).setClusterMode(true)
                        .setClusterConfig(new ParamFlowClusterConfig().setFlowId(flowId).setThresholdType(global)));
            }
        }
        ClusterFlowRuleManager.loadRules(namespace, flows);
        ClusterParamFlowRuleManager.loadRules(namespace, params);
    }
}
