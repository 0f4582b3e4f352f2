package postgres

import (
	"strings"

	"github.com/pawl/pawl/internal/sqltext"
	"github.com/pawl/pawl/internal/store"
)

// set reads the SET or RESET that tokens begin with.
func (s *scanner) set(tokens sqltext.Tokens) {
	reset := tokens[0].Is("RESET")
	tokens = tokens[1:]
	local := tokens.At(0).Is("LOCAL") && !tokens.At(1).Is(".")
	if local || tokens.At(0).Is("SESSION") && !tokens.At(1).Is(".", "AUTHORIZATION") {
		tokens = tokens[1:]
	}
	if reset {
		s.Traits |= store.Lasts
	}
	switch first, second := tokens.At(0), tokens.At(1); {
	case second.Is("."):
		name := first.Unquoted()
		for i := 1; tokens.At(i).Is("."); i += 2 {
			name += "." + tokens.At(i+1).Unquoted()
		}
		s.change(name, local)
	case first.Is("CONSTRAINTS", "TRANSACTION"):
		s.Traits |= store.Lasts
	case first.Is("ALL", "CHARACTERISTICS"), !first.IsName():
		s.changeUnknown(local)
	case second.Is("AUTHORIZATION"):
		s.change("session_authorization", local)
	case first.Is("TIME"):
		s.change("timezone", local)
	case first.Is("SCHEMA"):
		s.change("search_path", local)
	case first.Is("NAMES"):
		s.change("client_encoding", local)
	case first.Is("XML"):
		s.change("xmloption", local)
	default:
		s.change(first.Unquoted(), local)
	}
}

// setConfig reads the arguments of set_config, from their opening parenthesis.
func (s *scanner) setConfig(tokens sqltext.Tokens) {
	end := 1
	for end < len(tokens) && tokens[end].Depth > tokens[0].Depth {
		end++
	}
	last := tokens.At(end - 1)
	local := tokens.At(end-2).Is(",") && (last.Is("true") || last.Is("'t'", "'true'", "'on'"))

	name, afterName := tokens.At(1), 2
	if tokens.At(2).Is("::") && tokens.At(3).Is("text") {
		afterName = 4
	}
	if name.Kind == sqltext.String && tokens.At(afterName).Is(",") && !strings.Contains(name.Text, `\`) {
		s.change(name.Unquoted(), local)
	} else {
		s.changeUnknown(local)
	}
}

func (s *scanner) change(name string, local bool) {
	name = strings.ToLower(name)
	switch name {
	case "session_authorization":
		s.Traits |= store.Lasts | store.ChangesNames
	case "role", "search_path":
		s.Traits |= store.ChangesNames
	}
	s.Settings = union(s.Settings, []string{name})
	s.setsSession = s.setsSession || !local
}

func (s *scanner) changeUnknown(local bool) {
	s.Traits |= store.Lasts | store.ChangesNames
	s.setsUnknown = s.setsUnknown || !local
}
