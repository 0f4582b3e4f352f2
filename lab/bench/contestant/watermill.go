package contestant

import (
	"context"
	"log/slog"
	"os"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
)

// runWatermill runs a router, which works on all partitions at once. The pool
// is what limits it to job.Workers transactions.
func runWatermill(ctx context.Context, job Job, meter *Meter) error {
	db, err := openPool(ctx, job)
	if err != nil {
		return err
	}
	defer db.Close()

	brokers := []string{job.Broker}
	logger := watermill.NewSlogLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	consuming, producing := kafka.DefaultSaramaSubscriberConfig(), kafka.DefaultSaramaSyncPublisherConfig()
	// Watermill defaults to the protocol of Kafka 1.0, which Kafka 4 has dropped in part.
	consuming.Version, producing.Version = sarama.V3_6_0_0, sarama.V3_6_0_0
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: job.Group, OverwriteSaramaConfig: consuming, Unmarshaler: kafka.DefaultMarshaler{},
	}, logger)
	if err != nil {
		return err
	}
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: brokers, OverwriteSaramaConfig: producing,
		Marshaler: kafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
			key, _ := kafka.MessageKeyFromCtx(m.Context())
			return string(key), nil
		}),
	}, logger)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}

	handler := perRecord{job, db, meter}
	router.AddHandler("orders", job.Topic, subscriber, job.Output, publisher, func(m *message.Message) ([]*message.Message, error) {
		if publish, err := handler.handle(m.Payload); !publish {
			return nil, err
		}
		return []*message.Message{message.NewMessageWithContext(m.Context(), m.UUID, m.Payload)}, nil
	})
	return router.Run(ctx)
}
