import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Each argument is a CREATE TABLE for the name items. Prints each table's changelog, or why it failed. */
public class FlinkReader {
  public static void main(String[] tables) {
    var settings = new Configuration();
    for (var key : new String[] {"rest.bind-address", "rest.address", "jobmanager.bind-host", "jobmanager.rpc.address", "taskmanager.bind-host", "taskmanager.host"}) {
      settings.setString(key, "127.0.0.1");
    }
    settings.setString("parallelism.default", "1");
    for (var table : tables) {
      var flink = TableEnvironment.create(settings);
      flink.executeSql(table);
      try (var rows = flink.executeSql("SELECT * FROM items").collect()) {
        rows.forEachRemaining(System.out::println);
      } catch (Exception failure) {
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
          System.out.println("failed: " + cause.getMessage());
        }
      }
      System.out.println("---");
    }
    System.exit(0);
  }
}
