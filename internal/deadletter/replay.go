package deadletter

import (
	"crypto/sha256"
	"fmt"
	"regexp"
)

// DiscardedHeader marks a record of a replay topic that only notes a discard.
const DiscardedHeader = "pawl-dlt-discarded"

var plainGroup = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

// ReplayTopic names the topic through which a group without a store receives the
// replays for a source topic. Names that Kafka would refuse are hashed, and so is a
// group with a dot: topic a with group b.c must not meet topic a.b with group c.
func ReplayTopic(group, source string) string {
	name := source + "." + group + ".replay"
	if len(name) > 249 || !plainGroup.MatchString(group) {
		sum := sha256.Sum256([]byte(source + "/" + group))
		name = fmt.Sprintf("%.200s.%x.replay", source, sum[:12])
	}
	return name
}
