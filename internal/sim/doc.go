// Package sim is a deterministic simulation of a consumer group. Its consumers
// run the real scheduler, committers, handler runner and store. Kafka, the
// database, the handlers and the engine's loop around them are simulated. A seed
// decides the settings, the records, their handlers and the faults. The faults then
// end, and every record must finish with the guarantees intact.
//
// Each seed runs in a testing/synctest bubble. pawl's code runs on goroutines of its
// own, called jobs, which ask the world for every round trip and wait. The world
// acts only while all of them are blocked, so a seed always takes the same course.
//
//	go test ./internal/sim -seed 1234 -v    replays one seed and prints its events
//	go test ./internal/sim -seeds 100000    runs many
package sim
