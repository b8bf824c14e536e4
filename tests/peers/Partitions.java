import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HexFormat;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Arguments: brokers, topic. Sends a record for each line of hex, as its key. */
public class Partitions {
    public static void main(String[] arguments) {
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", arguments[0]), bytes, bytes)) {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line ->
                producer.send(new ProducerRecord<>(arguments[1], HexFormat.of().parseHex(line), null)));
        }
    }
}
