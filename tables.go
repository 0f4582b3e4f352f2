package pawl

import "github.com/pawl/pawl/internal/store"

// Tables is for this module's command-line tool and test kit.
func (s *Store[T]) Tables() *store.Store { return s.tables }
