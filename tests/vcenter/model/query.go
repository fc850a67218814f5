package model

import "slices"

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	maxQueryIDs     = 1000
)

// Filter selects volumes. An empty field selects all.
type Filter struct {
	IDs           []string
	Names         []string
	ClusterIDs    []string
	PolicyID      string
	DatastoreRefs []string
	Labels        map[string]string
}

// Cursor is a position in a list. In a reply, Offset is that of the next page.
type Cursor struct {
	Offset int64
	Limit  int64
	Total  int64
}

// FirstPage is the cursor of a query that gives none.
func FirstPage() Cursor {
	return Cursor{Limit: defaultPageSize}
}

// DefaultCursor is the cursor of a query for volumes that gives none.
func (w *World) DefaultCursor(filter Filter) Cursor {
	if len(filter.IDs) > 0 && !w.Switches.ShortPageByID {
		return Cursor{Limit: maxQueryIDs}
	}
	return FirstPage()
}

// Validate checks a cursor as a client sends it.
func (c Cursor) Validate() error {
	if c.Offset < 0 || c.Limit < 1 {
		return Invalid("cursor", "a cursor needs an offset of 0 or more and a limit of 1 or more")
	}
	return nil
}

// Validate checks a filter as a client sends it.
func (f Filter) Validate() error {
	if len(f.IDs) > maxQueryIDs {
		return Invalid("volumeIds", "a query takes at most %d volume ids, not %d", maxQueryIDs, len(f.IDs))
	}
	return nil
}

// Page cuts one page out of a list. As in CNS, a limit that is too high is lowered silently.
func Page[T any](items []T, at Cursor) ([]T, Cursor) {
	total, limit := int64(len(items)), min(at.Limit, maxPageSize)
	start := min(at.Offset, total)
	end := min(start+limit, total)
	return items[start:end], Cursor{Offset: end, Limit: limit, Total: total}
}

// Query returns one page of the volumes that match.
func (w *World) Query(filter Filter, at Cursor) ([]*Volume, Cursor) {
	return Page(w.Matching(filter), w.Drifted(at, len(filter.IDs) > 0))
}

// Drifted plays out, by the page switches, what concurrent changes do to offsets.
func (w *World) Drifted(at Cursor, byID bool) Cursor {
	if at.Offset > 0 {
		skip := w.Switches.PagesSkip && !byID
		repeat := w.Switches.PagesRepeat && at.Limit > 1
		if skip && repeat {
			// Together they would cancel out, so they take turns.
			skip = (at.Offset+at.Limit/2)/at.Limit%2 == 1
		}
		if skip {
			at.Offset++
		} else if repeat {
			at.Offset--
		}
	}
	return at
}

// Matching returns every volume that matches. Unknown ids are left out silently.
func (w *World) Matching(filter Filter) []*Volume {
	candidates := w.Volumes
	if len(filter.IDs) > 0 {
		candidates = nil
		for _, id := range slices.Compact(slices.Sorted(slices.Values(filter.IDs))) {
			if volume := w.volumes[id]; volume != nil {
				candidates = append(candidates, volume)
			}
		}
	}
	matches := make([]*Volume, 0, len(candidates))
	for _, volume := range candidates {
		if !filter.matches(volume) {
			continue
		}
		if !volume.unlisted {
			matches = append(matches, volume)
		}
		volume.unlisted = false
	}
	return matches
}

func (f Filter) matches(v *Volume) bool {
	inCluster := func(c Cluster) bool { return slices.Contains(f.ClusterIDs, c.ClusterID) }
	return (len(f.Names) == 0 || slices.Contains(f.Names, v.Name)) &&
		(len(f.ClusterIDs) == 0 || slices.ContainsFunc(v.Clusters, inCluster)) &&
		(f.PolicyID == "" || f.PolicyID == v.PolicyID) &&
		(len(f.DatastoreRefs) == 0 || slices.Contains(f.DatastoreRefs, v.ListedAt().Datastore.Ref)) &&
		(len(f.Labels) == 0 || slices.ContainsFunc(v.Entities, f.matchesLabel))
}

func (f Filter) matchesLabel(entity Entity) bool {
	for key, wanted := range f.Labels {
		if value, has := entity.Labels[key]; has && value == wanted {
			return true
		}
	}
	return false
}
