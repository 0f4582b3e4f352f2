package testenv

import (
	"testing"

	"go.uber.org/goleak"
)

// Other packages check for leaked goroutines, so this one must leave none.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
