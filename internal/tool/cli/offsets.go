package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/internal/progress"
	"github.com/pawl/pawl/internal/store"
	"github.com/pawl/pawl/internal/tool/inspect"
)

func (a *app) offsets() *cobra.Command {
	return parent("offsets", "Show or reset where a group stands", a.offsetsShow(), a.offsetsReset())
}

type offsetJSON struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start"`
	End       int64  `json:"end"`
	Kafka     *int64 `json:"kafka"`
	Store     *int64 `json:"store"`
	Lag       int64  `json:"lag"`
	Lost      int64  `json:"lost"`
	Owner     string `json:"owner"`
}

func orDash(offset *int64) string {
	if offset == nil {
		return "-"
	}
	return strconv.FormatInt(*offset, 10)
}

func (a *app) offsetsShow() *cobra.Command {
	return &cobra.Command{
		Use: "show", Short: "Show each partition's offsets in Kafka and, with --db, in the store", Args: cobra.NoArgs,
		Example: `  pawl offsets show --group orders --db "$DB"`,
		RunE:    func(command *cobra.Command, _ []string) error { return a.showOffsets(command.Context()) },
	}
}

func (a *app) showOffsets(ctx context.Context) error {
	cluster, group, err := a.clusterAndGroup(ctx)
	if err != nil {
		return err
	}
	_, rows, err := a.storeOf(ctx, group)
	if err != nil {
		return err
	}
	stored := map[inspect.Place]*progress.Stored{}
	var topics []string
	for _, row := range rows {
		stored[inspect.Place{Topic: row.Topic, ID: row.Partition}], topics = row.Position, append(topics, row.Topic)
	}
	// Kafka's offsets of a stopped group expire, and the store's do not.
	if group, err = cluster.Group(ctx, a.group, topics...); err != nil {
		return err
	}
	if len(group.Partitions) == 0 {
		return refusef("Kafka knows no offsets of group %q", a.group)
	}
	table := newTable(a.out, "TOPIC", "PARTITION", "START", "END", "KAFKA", "STORE", "LAG", "LOST", "OWNER")
	for _, p := range group.Partitions {
		row := offsetJSON{Topic: p.Topic, Partition: p.ID, Start: p.Start, End: p.End, Owner: p.Owner}
		if p.Commit != nil {
			row.Kafka = &p.Commit.Watermark
		}
		// The store is the truth, and knows what is done above the watermark.
		if position := stored[p.Place]; position != nil {
			row.Store, p.Commit = &position.Watermark, &progress.Commit{Progress: position.Progress}
		}
		if row.Lag, row.Lost = p.Lag(), p.Lost(); !a.json {
			table.row(p.Topic, p.ID, p.Start, p.End, orDash(row.Kafka), orDash(row.Store), row.Lag, row.Lost, cmp.Or(p.Owner, "-"))
		} else if err := a.emit(row); err != nil {
			return err
		}
	}
	if a.json {
		return nil
	}
	return table.Flush()
}

// reset is the arguments of `offsets reset`.
type reset struct {
	topic, to  string
	partitions []int32
	noStore    bool
}

type move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"`
	To        int64  `json:"to"`
}

func (a *app) offsetsReset() *cobra.Command {
	var r reset
	command := &cobra.Command{
		Use: "reset", Short: "Move a stopped group, in its store and in Kafka", Args: cobra.NoArgs,
		Long: `Move a stopped group, in its store and in Kafka. Moving back applies records again,
except those whose keys the inbox still holds; moving forward skips records for good.`,
		Example: `  pawl offsets reset --group orders --db "$DB" --topic order-event --to 2027-01-31T14:00:00Z
  pawl offsets reset --group orders --db "$DB" --topic order-event --partition 3 --to 1207`,
		RunE: func(command *cobra.Command, _ []string) error { return a.resetOffsets(command.Context(), r) },
	}
	flags := command.Flags()
	flags.StringVar(&r.topic, "topic", "", "the `TOPIC`")
	flags.StringVar(&r.to, "to", "", "`WHERE`: earliest, latest, an offset, a time, or how long ago, as in 90m")
	flags.Int32SliceVar(&r.partitions, "partition", nil, "only these `PARTITIONS`")
	flags.BoolVar(&r.noStore, "no-store", false, "the group has had a store, and will run without one")
	_ = command.MarkFlagRequired("topic")
	_ = command.MarkFlagRequired("to")
	return command
}

func checkStopped(group *inspect.Group) error {
	if len(group.Members) == 0 {
		return nil
	}
	return refusef("group %s is live, with %s; stop it first (a killed or static member stays until its session times out)",
		group.Name, plural(int64(len(group.Members)), "member"))
}

func (a *app) resetOffsets(ctx context.Context, r reset) error {
	cluster, group, err := a.clusterAndGroup(ctx, r.topic)
	if err != nil {
		return err
	}
	if err := checkStopped(group); err != nil {
		return err
	}
	var s *store.Store
	if a.db != "" && !r.noStore && group.Kind() != inspect.WithoutStore {
		if s, err = a.store(ctx); err != nil {
			return err
		}
	} else if group.Kind() == inspect.WithStore && !r.noStore {
		return usagef("group %s keeps its progress in a database: give --db", a.group)
	}
	moves, err := r.moves(ctx, cluster, group)
	if err != nil {
		return err
	}
	if err := a.planReset(ctx, s, moves); err != nil {
		return err
	}
	if err := a.confirm(ctx); err != nil {
		return err
	}
	// The question may have been open for a long time.
	now, err := cluster.Group(ctx, a.group)
	if err != nil {
		return err
	}
	if err := checkStopped(now); err != nil {
		return err
	}
	if err := a.applyMoves(ctx, cluster, s, s != nil || r.noStore || group.Kind() != inspect.Foreign, moves); err != nil {
		return fmt.Errorf("%w; some partitions may have moved, so run the command again before starting the group", err)
	}
	return a.done(map[string][]move{"moved": moves}, "Moved %s of %s.", plural(int64(len(moves)), "partition"), r.topic)
}

func (r reset) moves(ctx context.Context, cluster *inspect.Cluster, group *inspect.Group) ([]move, error) {
	if !slices.Contains(group.Topics(), r.topic) {
		return nil, refusef("topic %s does not exist", r.topic)
	}
	for _, id := range r.partitions {
		if _, exists := group.Partition(inspect.Place{Topic: r.topic, ID: id}); !exists {
			return nil, refusef("topic %s has no partition %d", r.topic, id)
		}
	}
	target, err := r.target(ctx, cluster)
	if err != nil {
		return nil, err
	}
	var moves []move
	for _, p := range group.Partitions {
		if p.Topic != r.topic || len(r.partitions) > 0 && !slices.Contains(r.partitions, p.ID) {
			continue
		}
		m := move{Topic: p.Topic, Partition: p.ID, To: target(p)}
		if m.To < p.Start || m.To > p.End {
			return nil, refusef("offset %d is outside %s, which runs from %d to %d; --partition chooses partitions", m.To, p.Place, p.Start, p.End)
		}
		if p.Commit != nil {
			m.From = &p.Commit.Watermark
		}
		moves = append(moves, m)
	}
	return moves, nil
}

func (r reset) target(ctx context.Context, cluster *inspect.Cluster) (func(inspect.Partition) int64, error) {
	switch offset, err := strconv.ParseInt(r.to, 10, 64); {
	case r.to == "earliest":
		return func(p inspect.Partition) int64 { return p.Start }, nil
	case r.to == "latest":
		return func(p inspect.Partition) int64 { return p.End }, nil
	case err == nil:
		return func(inspect.Partition) int64 { return offset }, nil
	}
	at, err := parseTime(r.to, time.Now())
	if err != nil {
		return nil, usagef("--to takes earliest, latest, an offset or a time, and %w", err)
	}
	// Negative times mean other things to the broker.
	listed, err := cluster.Admin.ListOffsetsAfterMilli(ctx, max(0, at.UnixMilli()), r.topic)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("finding the offsets at %s: %w", clock(at), err)
	}
	return func(p inspect.Partition) int64 { return min(listed[r.topic][p.ID].Offset, p.End) }, nil
}

func (a *app) planReset(ctx context.Context, s *store.Store, moves []move) error {
	where := "in Kafka"
	if s != nil {
		where = "in " + s.Name() + " and in Kafka"
		// A row that cannot be read is one of the reasons for a reset.
		rows, err := s.Rows(ctx, store.Topic{Group: a.group, Name: moves[0].Topic})
		if err == nil && len(rows) == 0 {
			a.plan("This database holds no progress of the group in the topic. Make sure that --db is the group's.")
		}
		for _, row := range rows {
			if i := slices.IndexFunc(moves, func(m move) bool { return m.Partition == row.Partition }); i >= 0 && row.Position != nil {
				moves[i].From = &row.Position.Watermark
			}
		}
	}
	a.plan("Move group %s on topic %s, %s:", a.group, moves[0].Topic, where)
	table := newTable(a.Err, "PARTITION", "FROM", "TO", "EFFECT")
	for _, m := range moves {
		effect := ""
		switch {
		case m.From == nil:
		case m.To < *m.From:
			effect = "applies " + plural(*m.From-m.To, "offset") + " again"
		case m.To > *m.From:
			effect = "skips " + plural(m.To-*m.From, "offset")
		}
		table.row(m.Partition, orDash(m.From), m.To, effect)
	}
	return table.Flush()
}

// applyMoves writes the store first, since it is the truth.
func (a *app) applyMoves(ctx context.Context, cluster *inspect.Cluster, s *store.Store, stamped bool, moves []move) error {
	topic := moves[0].Topic
	described, err := kafka.Describe(ctx, cluster.Client, topic, false)
	if err != nil {
		return err
	}
	commits := map[int32]progress.Commit{}
	var plain kadm.Offsets
	for _, m := range moves {
		if s != nil {
			if err := s.Reset(ctx, store.Topic{Group: a.group, Name: topic}, described.ID, store.Place{Partition: m.Partition, Offset: m.To}); err != nil {
				return err
			}
		}
		commits[m.Partition] = progress.Commit{Progress: progress.At(m.To), HasStore: s != nil, TopicID: described.ID}
		plain.AddOffset(topic, m.Partition, m.To, progress.NoEpoch)
	}
	if !stamped {
		return cluster.Admin.CommitAllOffsets(ctx, a.group, plain)
	}
	return kafka.Commit(ctx, cluster.Client, kafka.Membership{Group: a.group, Generation: -1}, topic, commits)
}
