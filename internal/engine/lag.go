package engine

import "context"

// watchLag follows the ends of the partitions that this member owns.
func (t *topic) watchLag(context.Context) {}
