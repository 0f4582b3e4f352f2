package postgres

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/store"
)

const (
	// maxAge is how long a change of the schema can go unnoticed.
	maxAge = time.Second
	// A lookup of over a thousand objects, such as a table's partitions, is kept
	// longer by this much for each, so that it takes a small share of the time.
	agePerObject = time.Millisecond

	maxObjects = 50_000
	// maxTextBytes bounds the statements that are remembered, each of which counts
	// as textOverhead more than its length.
	maxTextBytes = 4 << 20
	textOverhead = 256
	// maxSettings bounds the settings that every transaction reads at its start.
	maxSettings = 64
	// maxLookups bounds the round trips for one statement.
	maxLookups = 64
)

// catalog finds what statements reach through the schema, and remembers it for all
// connections of a driver. A cache that is full starts over.
type catalog struct {
	mu        sync.RWMutex
	objects   map[key]object
	texts     map[string]summary
	textBytes int
	// settings names those that can be restored and that statements have changed.
	// It only grows, so a prefix can be used without the lock.
	settings []string
}

type object struct {
	parts   []part
	expires time.Time
}

// summary is the effects of a statement and of all that it reaches.
type summary struct {
	store.Footprint
	setsSession, setsUnknown bool
	expires                  time.Time
}

func newCatalog() *catalog {
	return &catalog{objects: map[key]object{}, texts: map[string]summary{}, settings: slices.Clone(baseSettings)}
}

func (c *catalog) knownSettings() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clip(c.settings)
}

func (c *catalog) summarize(ctx context.Context, conn store.Conn, sql string) (summary, error) {
	now := time.Now()
	c.mu.RLock()
	cached := c.texts[sql]
	c.mu.RUnlock()
	if now.Before(cached.expires) {
		return cached, nil
	}

	text := scan(sql, false)
	// loaded keeps this call's lookups, even if the cache starts over meanwhile.
	loaded := map[key]object{}
	for range maxLookups {
		result, missing := c.walk(text, loaded, now)
		if len(missing) == 0 {
			c.rememberText(sql, result)
			return result, nil
		}
		parts, err := lookUp(ctx, conn, missing)
		if err != nil {
			return summary{}, err
		}
		expires := now.Add(max(maxAge, time.Duration(len(missing))*agePerObject))
		for _, k := range missing {
			loaded[k] = object{parts[k], expires}
		}
		c.rememberObjects(missing, loaded)
	}
	return summary{Footprint: store.Footprint{Traits: store.Opaque}}, nil
}

// walk follows a text's references. The result holds only if nothing is missing.
// It goes on through objects that have expired, so that one lookup renews them all.
func (c *catalog) walk(text *effects, loaded map[key]object, now time.Time) (result summary, missing []key) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var total effects
	var pending []reference
	reach := func(e *effects, holder use) {
		total.add(e)
		for _, r := range e.references {
			if r.passes {
				r.use |= holder
			}
			pending = append(pending, r)
		}
		for _, name := range e.Settings {
			if !slices.Contains(c.settings, name) {
				pending = append(pending, reference{key: key{kind: settingName, name: name}, use: reads})
			}
		}
	}
	reach(text, 0)

	result.expires = now.Add(maxAge)
	visited := map[key]use{}
	for len(pending) > 0 {
		r := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		before := visited[r.key]
		if r.use&^before == 0 {
			continue
		}
		visited[r.key] = before | r.use
		o, fresh := loaded[r.key]
		if !fresh {
			o = c.objects[r.key]
			fresh = now.Before(o.expires)
		}
		if !fresh && before == 0 {
			missing = append(missing, r.key)
		}
		if o.expires.Before(result.expires) {
			result.expires = o.expires
		}
		for _, p := range o.parts {
			if p.uses&r.use != 0 {
				reach(p.effects, r.use)
			}
		}
	}
	total.Traits |= total.timeTraits()
	result.Footprint, result.setsSession, result.setsUnknown = total.Footprint, total.setsSession, total.setsUnknown
	return result, missing
}

func (c *catalog) rememberObjects(keys []key, loaded map[key]object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.objects) >= maxObjects {
		clear(c.objects)
	}
	for _, k := range keys {
		o := loaded[k]
		// A name is a part of its statement's text, which may be large.
		k.name = strings.Clone(k.name)
		c.objects[k] = o
		if k.kind == settingName && len(o.parts) > 0 && len(c.settings) < maxSettings {
			c.settings = union(c.settings, []string{k.name})
		}
	}
}

func (c *catalog) rememberText(sql string, result summary) {
	size := len(sql) + textOverhead
	if size > maxTextBytes/16 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.texts[sql]; !known {
		if c.textBytes+size > maxTextBytes {
			clear(c.texts)
			c.textBytes = 0
		}
		c.textBytes += size
	}
	c.texts[sql] = result
}
