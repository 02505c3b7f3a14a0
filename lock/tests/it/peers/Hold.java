import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/** Holds a lock with Curator until the file STOP exists. Usage: Hold.java ADDRESS PATH STOP */
public class Hold {
    public static void main(String[] args) throws Exception {
        try (var client = CuratorFrameworkFactory.newClient(args[0], new RetryForever(100))) {
            client.start();
            var lock = new InterProcessMutex(client, args[1]);
            lock.acquire();
            System.out.println("holding");
            while (!Files.exists(Path.of(args[2]))) {
                Thread.sleep(10);
            }
            lock.release();
        }
    }
}
