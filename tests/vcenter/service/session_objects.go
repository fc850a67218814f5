package service

import (
	"github.com/vmware/govmomi/vim25/mo"

	"volwarden.io/vcenter/model"
)

// Views, collectors and filters belong to the session that made them, and end with it.

func (c *call) newSessionRef(kind string) reference {
	return reference{Type: kind, Value: c.World.NewRef("session")}
}

func (c *call) keep(object mo.Reference) error {
	session := c.inventory.open(c).Session
	if session == nil {
		return notAuthenticated()
	}
	session.Registry.Put(object)
	return nil
}

// kept finds one of the session's objects.
func kept[Object mo.Reference](c *call, ref reference) (object Object, err error) {
	session := c.inventory.open(c).Session
	if session == nil {
		return object, notAuthenticated()
	}
	object, exists := session.Registry.Get(ref).(Object)
	if !exists {
		return object, model.NoSuchObject(ref.Type, ref.Value)
	}
	return object, nil
}

func (c *call) discard(ref reference) error {
	_, err := kept[mo.Reference](c, ref)
	if err == nil {
		ctx := c.inventory.open(c)
		ctx.Session.Registry.Remove(ctx, ref)
	}
	return err
}
