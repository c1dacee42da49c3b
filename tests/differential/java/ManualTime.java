/** Stands in for every clock and every sleep of Sentinel's. A sleep is noted, and returns at once. */
public final class ManualTime {
    static volatile long nowMs = 1;
    static long sleptNanos;

    public static long currentTimeMillis() {
        return nowMs;
    }

    public static long nanoTime() {
        return nowMs * 1_000_000;
    }

    public static void sleep(long millis) {
        parkNanos(millis * 1_000_000);
    }

    public static void parkNanos(long nanos) {
        sleptNanos += nanos;
    }

    /** Stands in for TimeUnit. */
    public static final class Unit {
        public static final Unit MILLISECONDS = new Unit();

        public long toNanos(long millis) {
            return millis * 1_000_000;
        }

        public void sleep(long millis) {
            ManualTime.sleep(millis);
        }
    }
}
