package sim

import (
	"testing"
	"time"
)

func TestFiveFailuresInThreeMinutesLockTheAccountForFive(t *testing.T) {
	for _, test := range []struct {
		between, wait time.Duration
		locked        bool
	}{
		{between: 45 * time.Second, locked: true},
		{between: 46 * time.Second},
		{between: time.Second, wait: 299 * time.Second, locked: true},
		{between: time.Second, wait: 300 * time.Second},
	} {
		account, now := NewAccount("right"), time.Now()
		for range 5 {
			now = now.Add(test.between)
			if _, err := account.Login(User, "wrong", now); err == nil {
				t.Fatal("a wrong password passed")
			}
		}
		if _, err := account.Login(User, "right", now.Add(test.wait)); (err != nil) != test.locked {
			t.Errorf("%+v: the right password gave %v", test, err)
		}
	}
}
