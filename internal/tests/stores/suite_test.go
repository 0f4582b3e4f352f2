// Package stores_test is the one conformance suite that every store must pass.
package stores_test

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/pawl/pawl/internal/testkit/rig"
	"github.com/pawl/pawl/internal/testkit/testenv"
)

func TestMain(m *testing.M) {
	// The driver would print every connection that a test breaks.
	_ = mysql.SetLogger(&mysql.NopLogger{})
	rig.Main(m)
}

// kind is one way to reach one database.
type kind struct {
	name   string
	create func(testing.TB) *testenv.Database
	// open makes a pool of at most size connections.
	open func(t *testing.T, d *testenv.Database, url string, size int) *pool
}

var kinds = []kind{
	{"pgx", testenv.Postgres, openPgx},
	{"pgx-sql", testenv.Postgres, openSQL},
	{"pgbouncer", testenv.PgBouncer, openPgx},
	{"mysql", testenv.MySQL, openSQL},
	{"mysql-plain", testenv.MySQL, openPlainMySQL},
	{"sqlite", sqliteWithForeignKeys, openSQL},
}

func sqliteWithForeignKeys(t testing.TB) *testenv.Database {
	d := testenv.SQLite(t)
	d.URL += "?_pragma=foreign_keys(1)"
	return d
}

type behaviour = func(*testing.T, *env)

var everywhere = []behaviour{
	instancesMigrateTogether,
	schemaVersionDecidesWhoMayRun,
	formerOwnerIsFenced,
	restoredRowIsAppliedAgain,
	onlyTheFailingRecordSpendsAttempts,
	batchHandlerNamesOrHalvesToTheFailingRecord,
	handlerCannotEndTheTransaction,
	rowsLeftOpenAreClosed,
	nativeTransactionIsDeadAfterItsHandler,
	nativeFlushesTheQueue,
	savepointUndoesPartOfAHandler,
	slowRecordHoldsUpNoOther,
	stuckHandlerKeepsItsKeyAndNoConnection,
	statementsThatAreSlowOnlyTogetherSpendNothing,
	exhaustedPoolSpendsNothing,
	readOnlyDatabaseSpendsNothing,
	continuationsMeanTheSame,
	versionGuardPublishesOnlyOnAMatch,
	orderStateMachineStaysExact,
	blindWriteIsNotLostUnderALockingRead,
	logsHoldNoValues,
	decisionsShareAStatementAndKeepTheirValues,
	decisionsOutwaitALongLock,
	resetThatCannotCancelReplaysMovesNothing,
}

// onServers need accounts, row locks or a network.
var onServers = []behaviour{
	wrongPasswordIsNamed,
	unreachableServerIsNamed,
	accountThatMayNotMigrateIsTold,
	takeoverEndsOnlyTheFrozenConnection,
	takeoverLeavesAStrangersLock,
	lostCommitIsAppliedOnce,
	settleSeesAnotherOwner,
	pooledConnectionKeepsNoSetting,
	overlappingClaimsNeitherDeadlockNorDouble,
	oppositeOrdersBothCommit,
	lockWaitSpendsNothing,
	swallowedDeadlockSpendsNothing,
	lockedTableSpendsNothing,
	networkOutageSpendsNothing,
	alteredTableSpendsNothing,
	takeoverEndsAResetWhoseLineWentSilent,
	decisionsWaitForNoOtherRow,
}

// only holds what one store alone offers or must guard against.
var only = map[string][]behaviour{
	"pgx":       {copyCommitsWithProgress},
	"pgbouncer": {copyCommitsWithProgress},
	"mysql":     {lingeringMarkIsEvicted},
}

func TestConformance(t *testing.T) {
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			shared := &env{kind: k, kafka: testenv.FakeKafka(t)}
			behaviours := append(only[k.name], everywhere...)
			if k.name != "sqlite" {
				shared, behaviours = shared.private(t), append(behaviours, onServers...)
			}
			for _, b := range behaviours {
				name := runtime.FuncForPC(reflect.ValueOf(b).Pointer()).Name()
				t.Run(name[strings.LastIndex(name, ".")+1:], func(t *testing.T) {
					t.Parallel()
					b(t, shared.fresh(t))
				})
			}
		})
	}
}
