package rig

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
)

// To returns a record for a topic.
func To(topic, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)}
}

// OfKey returns a record for each value, all with one key.
func OfKey(topic, key string, values ...string) (records []*kgo.Record) {
	for _, value := range values {
		records = append(records, To(topic, key, value))
	}
	return records
}

// Series returns each records for each of the keys, taking the keys in turn. A
// value is the record's number within its key, counted from 0.
func Series(topic string, each int, keys ...string) (records []*kgo.Record) {
	for n := range each {
		for _, key := range keys {
			records = append(records, To(topic, key, strconv.Itoa(n)))
		}
	}
	return records
}

// Names returns prefix0, prefix1 and so on.
func Names(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

// Numbered returns the world's next count records, for a partition. Each has its
// number as its key and its value.
func (w *World[V]) Numbered(partition int32, count int) (records []*kgo.Record, numbers []int) {
	for range count {
		text := strconv.Itoa(w.Produced)
		r := w.Record(text, text)
		r.Partition = partition
		records, numbers = append(records, r), append(numbers, w.Produced)
		w.Produced++
	}
	return records, numbers
}

// ProduceNumbered produces what Numbered returns.
func (w *World[V]) ProduceNumbered(partition int32, count int) (numbers []int) {
	w.T.Helper()
	records, numbers := w.Numbered(partition, count)
	w.Kafka.ProduceTo(w.T, records...)
	return numbers
}

// ProduceSeries produces a Series to the world's topic.
func (w *World[V]) ProduceSeries(each int, keys ...string) {
	w.T.Helper()
	w.Kafka.Produce(w.T, Series(w.Topic, each, keys...)...)
}

// AwaitDeadLetters returns the dead letters of the world's topic, once there are at least n.
func (w *World[V]) AwaitDeadLetters(n int) []*kgo.Record {
	w.T.Helper()
	return w.Kafka.AwaitRecords(w.T, w.Topic+".DLT", n)
}

// AwaitOrigin returns what the first dead letter says of its record.
func (w *World[V]) AwaitOrigin() pawl.Origin {
	w.T.Helper()
	return Origin(w.AwaitDeadLetters(1)[0])
}

// Origin reads a dead letter's headers.
func Origin(letter *kgo.Record) pawl.Origin {
	origin, _ := (&pawl.Record{Headers: letter.Headers}).Origin()
	return origin
}

// Header returns the value of a record's header, or "".
func Header(r *kgo.Record, name string) string {
	return string((&pawl.Record{Headers: r.Headers}).Header(name))
}
