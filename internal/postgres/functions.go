package postgres

import (
	"strings"

	"github.com/pawl/pawl/internal/store"
)

// compiled holds the traits of functions whose bodies cannot be read, where their
// volatility would give the wrong answer.
var compiled = traitsByName(map[store.Trait]string{
	0: `nextval currval lastval setval random random_normal setseed array_sample array_shuffle bernoulli system
		clock_timestamp timeofday pg_sleep pg_sleep_for pg_sleep_until pg_notify pg_is_in_recovery current_query
		gen_random_uuid uuidv4 uuidv7 uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 uuid_generate_v7
		gen_random_bytes gen_salt pgp_sym_encrypt pgp_sym_encrypt_bytea pgp_pub_encrypt pgp_pub_encrypt_bytea
		suppress_redundant_updates_trigger tsvector_update_trigger tsvector_update_trigger_column`,
	store.StampsTime: `now transaction_timestamp statement_timestamp moddatetime`,
	store.TakesSlot: `pg_advisory_xact_lock pg_advisory_xact_lock_shared
		pg_try_advisory_xact_lock pg_try_advisory_xact_lock_shared`,
	store.Lasts: `pg_advisory_lock pg_advisory_lock_shared pg_try_advisory_lock pg_try_advisory_lock_shared
		pg_advisory_unlock pg_advisory_unlock_shared pg_advisory_unlock_all
		txid_current txid_current_if_assigned txid_current_snapshot txid_status
		pg_current_xact_id pg_current_xact_id_if_assigned pg_current_snapshot pg_xact_status`,
	// Only a stored tree leads here, and its arguments are not read.
	store.Lasts | store.ChangesNames: `set_config`,
})

func traitsByName(lists map[store.Trait]string) map[string]store.Trait {
	traits := map[string]store.Trait{}
	for trait, names := range lists {
		for name := range strings.FieldsSeq(names) {
			traits[name] = trait
		}
	}
	return traits
}

// compiledTraits returns the traits of a function that is built in or written in C.
func compiledTraits(name string, volatile bool) store.Trait {
	if traits, known := compiled[name]; known || !volatile {
		return traits
	}
	return store.Opaque
}
