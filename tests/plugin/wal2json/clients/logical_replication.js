// logical_replication.js SLOT OPTIONS
// Prints what pg-logical-replication delivers, until a message with the prefix "end".
const { LogicalReplicationService, Wal2JsonPlugin } = require("pg-logical-replication");

const [slot, options] = process.argv.slice(2);
const service = new LogicalReplicationService({});

service.on("data", (lsn, data) => {
  console.log(JSON.stringify({ lsn, data }));
  if ((data.change ?? [data]).some((change) => change.prefix === "end")) {
    service.stop().then(() => process.exit(0));
  }
});
service.subscribe(new Wal2JsonPlugin(JSON.parse(options)), slot);
