// Package sim is a deterministic simulation of a consumer group. Its consumers
// run the real scheduler, progress encoding and takeover decision; Kafka, the
// store, the handlers and the engine's loop around them are simulated. A seed
// decides the settings, the records and the faults. The faults then end, and
// every record must finish with the guarantees intact.
//
//	go test ./internal/sim -seed 1234 -v    replays one seed and prints its events
//	go test ./internal/sim -seeds 100000    runs many
package sim
