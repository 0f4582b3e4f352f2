package sqlconn

import (
	"database/sql"
	"fmt"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/store"
)

// Read reads the current result set into s.
func Read(s *store.Statement, rows *sql.Rows) error {
	var scanner digestScanner
	var columns []any
	return s.Read(rows, func(digest *store.Digest) error {
		if columns == nil {
			names, err := rows.Columns()
			if err != nil {
				return err
			}
			scanner.digest, columns = digest, make([]any, len(names))
			for i := range columns {
				columns[i] = &scanner
			}
		}
		return rows.Scan(columns...)
	})
}

// digestScanner adds values to a digest as text, since MySQL's two protocols may
// give one value different Go types.
type digestScanner struct {
	digest *store.Digest
	text   []byte
}

func (d *digestScanner) Scan(value any) error {
	switch value := value.(type) {
	case nil:
		d.digest.AddNull()
		return nil
	case []byte:
		d.digest.Add(value)
		return nil
	case string:
		d.text = append(d.text[:0], value...)
	case int64:
		d.text = strconv.AppendInt(d.text[:0], value, 10)
	case time.Time:
		d.text = value.AppendFormat(d.text[:0], time.RFC3339Nano)
	default:
		d.text = fmt.Append(d.text[:0], value)
	}
	d.digest.Add(d.text)
	return nil
}
