package postgres

import "testing"

// FuzzScan looks for a panic: the texts are users' and need not be valid SQL.
func FuzzScan(f *testing.F) {
	for _, sql := range []string{"SET", "RESET a.", "set_config(", "set_config('a'::", "UPDATE ONLY (", "INSERT INTO a.", ")) ORDER BY 1", "{A :op"} {
		f.Add(sql)
	}
	f.Fuzz(func(_ *testing.T, sql string) {
		scan(sql, false)
		scan(sql, true)
		scanTree(sql, true)
	})
}
