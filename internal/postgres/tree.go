package postgres

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/internal/store"
)

// firstUserID is the first OID that is not one of PostgreSQL's own objects.
const firstUserID = 16384

// These OIDs are the same in every version: equality of, and max and min over,
// time, timetz, timestamp and timestamptz.
var (
	timeEqualities = []int64{1108, 1550, 2060, 1320}
	timeExtremes   = []int64{2123, 2124, 2126, 2127, 2139, 2140, 2142, 2143}
)

// nowConstant matches the bytes of the text 'now', which old schemas cast to a time.
var nowConstant = regexp.MustCompile(`:constvalue 7 \[ \d+ 0 0 \d+ 110 111 119 \]`)

// scanTree returns the effects of a pg_node_tree: a default, a check, a policy, a
// view, a rule or a BEGIN ATOMIC body. The functions that would turn it into SQL
// lock the tables that it names, so it is read as it is stored, which is as
// ":field value" pairs. A view passes its own use on to its tables.
func scanTree(tree string, view bool) *effects {
	e := &effects{}
	if nowConstant.MatchString(tree) {
		e.Traits |= store.StampsTime
	}
	var tables []int64
	var writes use
	var node, field string
	for word := range strings.FieldsSeq(tree) {
		if start := strings.LastIndexByte(word, '{'); start >= 0 {
			node = word[start+1:]
		}
		if !strings.HasPrefix(field, ":") {
			field = word
			continue
		}
		number, _ := strconv.ParseInt(strings.TrimRight(word, "})"), 10, 64)
		switch field {
		case ":funcid", ":opfuncid", ":aggfnoid", ":winfnoid":
			e.refer(key{kind: functionID, id: number}, reads)
			if slices.Contains(timeExtremes, number) {
				e.Traits |= store.OrdersByTime
			}
		case ":eqop":
			if slices.Contains(timeEqualities, number) {
				e.Traits |= store.OrdersByTime
			}
		case ":op":
			// 0 is CURRENT_DATE, and those after 8 are CURRENT_USER and its like.
			if node == "SQLVALUEFUNCTION" && number >= 1 && number <= 8 {
				e.Traits |= store.StampsTime
			}
		case ":resulttype":
			if number >= firstUserID {
				e.refer(key{kind: typeID, id: number}, inserts)
			}
		case ":relid":
			if number >= firstUserID {
				tables = append(tables, number)
			}
		case ":commandType":
			// 1 is SELECT.
			if number != 1 {
				writes = anyUse
			}
		}
		field = word
	}
	for _, id := range tables {
		e.references = append(e.references, reference{key: key{kind: relationID, id: id}, use: reads | writes, passes: view})
	}
	return e
}
