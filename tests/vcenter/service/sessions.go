package service

import (
	"net/http"
	"time"

	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/sim"
)

func retrieveServiceContent(c *call, _ *types.RetrieveServiceContent) (any, error) {
	content := c.inventory.content
	content.About.Version, content.About.Build = c.Version, c.Build
	return content, nil
}

func currentTime(*call, *types.CurrentTime) (any, error) {
	return time.Now().UTC(), nil
}

func login(c *call, request *types.Login) (any, error) {
	now := time.Now().UTC()
	key, err := c.Account.Login(request.UserName, request.Password, now)
	if err != nil {
		return nil, err
	}
	session := types.UserSession{
		Key: key, UserName: sim.SessionUser, FullName: "Volwarden", LoginTime: now, LastActiveTime: now,
		Locale: "en", MessageLocale: "en",
	}
	c.inventory.addSession(c.Account, session)
	c.entry.Session = key
	cookie := http.Cookie{Name: soap.SessionCookieName, Value: key, Quoted: true, Path: "/", HttpOnly: true, Secure: true}
	c.header.Add("Set-Cookie", cookie.String())
	return session, nil
}

func logout(c *call, _ *types.Logout) (any, error) {
	c.Account.Logout(c.session)
	return nil, nil
}
