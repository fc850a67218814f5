package model

import "testing"

// scene is a world with a VM, and a volume that has left CNS and holds the token "first".
type scene struct {
	*testing.T
	*World
	vm   *VM
	disk *Disk
	base *File
}

const volumeID = "volume-1"

var record = Record{Name: "pv", Type: BlockVolume}

func newScene(t *testing.T, adjust func(*Switches)) scene {
	s := scene{T: t, World: NewWorld(profiles[0].Defaults())}
	if adjust != nil {
		adjust(&s.Switches)
	}
	s.vm = must(s.CreateVM(VMSpec{Name: "web", On: true}))
	s.disk = must(s.Provision(VolumeSpec{Record: record, ID: volumeID, Token: "first"})).Disk
	s.base = s.disk.Running()
	must(s.Unregister(volumeID, true))
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s scene) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s scene) refused(err error, faultType string) {
	s.Helper()
	if err == nil || AsFault(err).Type != faultType {
		s.Fatalf("got %v, want %s", err, faultType)
	}
}

func (s scene) check(holds bool, otherwise string) {
	s.Helper()
	if !holds {
		s.Fatal(otherwise)
	}
}

func (s scene) attach() {
	s.Helper()
	s.ok(s.Reconfigure(s.vm, Change{Add: []Addition{{Path: s.disk.Running().Path()}}}))
}

func (s scene) snapshot() *Snapshot {
	return must(s.TakeSnapshot(s.vm, "snapshot", "", false))
}

func (s scene) write(token string) {
	s.Helper()
	s.ok(s.disk.Running().Write(token))
}

// holds checks what the guest reads, and how many files the disk has.
func (s scene) holds(token string, files int) {
	s.Helper()
	if got := s.disk.Running().Read(); got != token || len(s.disk.Files) != files {
		s.Fatalf("the disk reads %q and has %d files, want %q and %d", got, len(s.disk.Files), token, files)
	}
}
