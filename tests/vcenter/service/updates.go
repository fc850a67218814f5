package service

import (
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

// Only tasks and views announce their changes, so a waiting collector also reads its filters again this often.
const updateInterval = 250 * time.Millisecond

// watcher is a property collector's state.
type watcher struct {
	mo.ExtensibleManagedObject
	filters []*filter
	version int
	// cancels counts the calls of CancelWaitForUpdates, each of which ends the waits begun before it.
	cancels int
}

// filter is a spec, and what its client has been told of it.
type filter struct {
	mo.ExtensibleManagedObject
	owner *watcher
	spec  types.PropertyFilterSpec
	told  map[reference]map[string]any
}

func createCollector(c *call, _ *types.CreatePropertyCollector) (any, error) {
	created := &watcher{}
	created.Self = c.newSessionRef(collector)
	return created.Self, c.keep(created)
}

// watcher finds a collector. Each session has its own state in the default one.
func (c *call) watcher(ref reference) (*watcher, error) {
	found, err := kept[*watcher](c, ref)
	if err != nil && ref == c.inventory.content.PropertyCollector {
		found = &watcher{}
		found.Self = ref
		err = c.keep(found)
	}
	return found, err
}

func destroyCollector(c *call, request *types.DestroyPropertyCollector) (any, error) {
	w, err := c.watcher(request.This)
	if err != nil {
		return nil, err
	}
	w.cancels++
	c.tasks.announce()
	for _, f := range w.filters {
		if err := c.discard(f.Self); err != nil {
			return nil, err
		}
	}
	return nil, c.discard(w.Self)
}

func createFilter(c *call, request *types.CreateFilter) (any, error) {
	w, err := c.watcher(request.This)
	if err != nil {
		return nil, err
	}
	created := &filter{owner: w, spec: request.Spec}
	created.Self = c.newSessionRef("PropertyFilter")
	w.filters = append(w.filters, created)
	return created.Self, c.keep(created)
}

func destroyFilter(c *call, request *types.DestroyPropertyFilter) (any, error) {
	f, err := kept[*filter](c, request.This)
	if err != nil {
		return nil, err
	}
	f.owner.filters = slices.DeleteFunc(f.owner.filters, func(other *filter) bool { return other == f })
	return nil, c.discard(f.Self)
}

func cancelWait(c *call, request *types.CancelWaitForUpdates) (any, error) {
	w, err := c.watcher(request.This)
	if err == nil {
		w.cancels++
		c.tasks.announce()
	}
	return nil, err
}

// waitForUpdates lets go of the state's lock between its looks.
func waitForUpdates(c *call, request *types.WaitForUpdatesEx) (any, error) {
	w, err := c.watcher(request.This)
	if err != nil {
		return nil, err
	}
	if request.Version == "" {
		for _, f := range w.filters {
			f.told = nil
		}
	} else if request.Version != strconv.Itoa(w.version) {
		return nil, model.Refuse("InvalidCollectorVersion", "", "the collector is at version %d", w.version)
	}
	for cancels, began := w.cancels, time.Now(); ; {
		switch {
		case c.Outage || c.context.Err() != nil:
			return nil, errDropped
		case !c.Account.IsOpen(c.session):
			return nil, notAuthenticated()
		case w.cancels != cancels:
			return nil, model.Refuse("RequestCanceled", "", "The wait was canceled.")
		}
		if updates, err := c.updates(w); updates != nil || err != nil {
			return updates, err
		}
		if o := request.Options; o != nil && o.MaxWaitSeconds != nil && time.Since(began).Seconds() >= float64(*o.MaxWaitSeconds) {
			return nil, nil
		}
		changed := c.tasks.changed
		c.Unlock()
		select {
		case <-changed:
		case <-time.After(updateInterval):
		}
		c.Lock()
	}
}

// updates returns what has changed since the collector last answered, or nil.
func (c *call) updates(w *watcher) (*types.UpdateSet, error) {
	var changed []types.PropertyFilterUpdate
	for _, f := range w.filters {
		objects, err := c.collect(&types.RetrievePropertiesEx{SpecSet: []types.PropertyFilterSpec{f.spec}})
		if err != nil {
			return nil, err
		}
		if updates := f.tell(c.polished(objects).Objects); len(updates) > 0 {
			changed = append(changed, types.PropertyFilterUpdate{Filter: f.Self, ObjectSet: updates})
		}
	}
	if len(changed) == 0 {
		return nil, nil
	}
	w.version++
	return &types.UpdateSet{Version: strconv.Itoa(w.version), FilterSet: changed}, nil
}

// tell returns how the objects differ from what was told before, and remembers them.
func (f *filter) tell(objects []types.ObjectContent) []types.ObjectUpdate {
	var updates []types.ObjectUpdate
	before := f.told
	f.told = map[reference]map[string]any{}
	for _, object := range objects {
		old, known := before[object.Obj]
		if !known && len(object.PropSet) == 0 {
			continue
		}
		update := types.ObjectUpdate{Obj: object.Obj, Kind: types.ObjectUpdateKindEnter}
		if known {
			update.Kind = types.ObjectUpdateKindModify
		}
		assign := func(name string, value any) {
			update.ChangeSet = append(update.ChangeSet, types.PropertyChange{Name: name, Op: types.PropertyChangeOpAssign, Val: value})
		}
		now := map[string]any{}
		for _, property := range object.PropSet {
			if now[property.Name] = property.Val; !reflect.DeepEqual(old[property.Name], property.Val) {
				assign(property.Name, property.Val)
			}
		}
		for name := range old {
			if now[name] == nil {
				assign(name, nil)
			}
		}
		if f.told[object.Obj] = now; len(update.ChangeSet) > 0 {
			updates = append(updates, update)
		}
	}
	for ref := range before {
		if f.told[ref] == nil {
			updates = append(updates, types.ObjectUpdate{Obj: ref, Kind: types.ObjectUpdateKindLeave})
		}
	}
	return updates
}
