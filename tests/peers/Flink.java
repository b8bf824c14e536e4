import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Arguments: CREATE TABLE, and a query of one column. Prints the query's changelog. */
public class Flink {
    public static void main(String[] arguments) throws Exception {
        var tables = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
        var config = tables.getConfig().set("parallelism.default", "1").set("table.local-time-zone", "UTC");
        for (var name : new String[] {"rest.address", "rest.bind-address", "jobmanager.bind-host",
                "jobmanager.rpc.address", "taskmanager.host", "taskmanager.bind-host"}) {
            config.set(name, "127.0.0.1");
        }
        tables.executeSql(arguments[0]);
        try (var rows = tables.executeSql(arguments[1]).collect()) {
            rows.forEachRemaining(row -> System.out.println(row.getKind().shortString() + row.getField(0)));
        }
        System.exit(0);
    }
}
