package contestant

// pawls are the contestants that use pawl, on its defaults and through its
// public API. The scenarios and targets name these, and report any that is
// absent as not measured:
//
//	pawl-queued        Apply with queued statements: lean, full, empty
//	pawl-continuation  Apply with a continuation: decide
//	pawl-native        Apply on the native transaction: lean, full
//	pawl-batch         ApplyBatch with Dialect.UpdateAll: lean, full
//	pawl-call          Call with a store, on callWorkers: slow
//	pawl-call-nostore  Call without a store, on callWorkers: slow, empty
var pawls []Contestant
