package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"volwarden.io/vcenter/control"
)

// command runs the command line, and returns what it printed or why it failed.
func (v *vcenter) command(args ...string) string {
	var out strings.Builder
	if err := run(v.Context(), args, v.Control, &out); err != nil {
		return out.String() + "error: " + err.Error()
	}
	return out.String()
}

func TestServeAnnouncesItselfAndEndsWithItsContext(t *testing.T) {
	v, dir := &vcenter{T: t}, t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	ended := make(chan error)
	go func() { ended <- run(ctx, []string{"serve", "--dir", dir, "--profile", "8.0"}, "", out) }()
	must(printed.Read(make([]byte, 1024)))

	v.ok(json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "vcenter.json"))), &v.endpoints))
	v.equal(v.state().Profile, "8.0")
	stop()
	v.ok(<-ended)
}

func TestOnlyLoopbackAddressesAreAccepted(t *testing.T) {
	for address, accepted := range map[string]bool{
		"127.0.0.1:0": true, "127.0.0.2:443": true, "[::1]:0": true,
		"0.0.0.0:0": false, ":0": false, "[::]:0": false, "192.0.2.1:0": false, "localhost:0": false,
	} {
		if _, err := loopback(address); (err == nil) != accepted {
			t.Errorf("%s gave %v", address, err)
		}
	}
}

func TestCommandsTakeArgumentsAndFlagsInAnyOrder(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.contains(v.command("vm", "create", "--on", "web"), `"powerState": "poweredOn"`)
	v.contains(v.command("volume", "create", "pv", "--id", "v1", "--capacity-mb", "5"), `"capacityMb": 5`)
	v.contains(v.command("vm", "attach", "web", "--unit-number", "3", "v1"), `"unitNumber": 3`)
	v.contains(v.command("token", "write", "v1", "<123>"), `"token": "<123>"`)
	v.contains(v.command("switches", "--hot-remove=false"), `"hotRemove": false`, `"keepId": true`)
	v.contains(v.command("sessions", "expire"), `"open": 0`)
	v.contains(v.command("vm", "snapshot", "--help"), "usage: vcenter vm snapshot VM NAME", "-payload")
	v.equal(v.state().Calls.Writes, 0)
}

func TestAMistakeIsExplained(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVM("twin")
	v.newVM("twin")
	v.newVolume("v2")
	for line, complaint := range map[string]string{
		"vm explode":                                   "see vcenter --help",
		"token write v1":                               "usage: vcenter token write VOLUME TOKEN",
		"token read v1":                                `no disk has the volume id, path or UUID "v1"`,
		"vm power twin on":                             "takes true or false",
		"vm get twin":                                  "give the moref",
		"delay --task-ms -1":                           "does not fit",
		"fault add --method ReconfigVM":                "not the wire name",
		"fault add --do explode":                       "do is one of",
		`fault add --fault {"type":"Oops"}`:            "not the type of a vim or CNS fault",
		"volume set v2 --health purple":                "health is one of",
		"volume set v2 --compliance lax":               "compliance is one of",
		"datastore fill datastore1 101":                "0 to 100 percent",
		"datastore maintenance datastore1 on":          "mode is one of",
		"datastore set datastore1 false --reason rain": "PermanentDeviceLoss",
		"datastore set datastore1 false --host esx9":   "there is no host",
		"serve --dir x --profile 7":                    "use 9.2, 9.1 or 8.0",
	} {
		v.contains(v.command(strings.Fields(line)...), "error: ", complaint)
	}
	v.Control = ""
	v.contains(v.command("state"), "VCENTER_CONTROL is not set")
}

func TestStateHoldsNoNull(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.retainedDisk()
	v.do("volume/create", fields{"name": "bare"})
	v.do("volume/create", fields{"name": "used", "entities": []fields{{"type": "POD", "name": "p"}}})
	v.rule(nil)
	v.equal(strings.Contains(v.command("state")+v.command("calls"), "null"), false)
}

func TestTheManualNamesEveryRouteAndField(t *testing.T) {
	manual := string(must(os.ReadFile("README.md")))
	for _, route := range control.Routes() {
		if !strings.Contains(manual, "| `"+route.Path+"` |") {
			t.Errorf("the manual lacks the route %s", route.Path)
		}
		for _, field := range route.Fields {
			if !regexp.MustCompile("[`\"]" + field.Name + "[`\"]").MatchString(manual) {
				t.Errorf("the manual lacks the field %s of %s", field.Name, route.Path)
			}
		}
	}
}
