package pipelines

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestTheGroupUsesTheAssignorThatTheFileNames(t *testing.T) {
	t.Parallel()
	for _, assignor := range []string{"range", "roundrobin", "sticky", "cooperative-sticky"} {
		t.Run(assignor, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, nil)
			w.runFile(fmt.Sprintf("brokers: ${PAWL_BROKERS}\ngroup: ${PAWL_GROUP}\nkafka: {assignor: %s}\ntopics: {%s: {http: 'http://127.0.0.1/unused'}}", assignor, w.Topic))
			w.Until("the group to use it", func() bool {
				groups, err := kadm.NewClient(w.Kafka.Client).DescribeGroups(t.Context(), w.Name)
				return err == nil && groups[w.Name].Protocol == assignor
			})
		})
	}
}
