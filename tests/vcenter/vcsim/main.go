// Command vcsim runs govmomi's stock simulator and its CNS, unmodified, on loopback. `cargo conformance` is tested
// against it as a vCenter that we did not write. It prints its port, and ends with its standard input.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/url"
	"os"

	_ "github.com/vmware/govmomi/cns/simulator"
	"github.com/vmware/govmomi/simulator"
)

func main() {
	model := simulator.VPX()
	model.Datastore = 2
	// As `vcsim -api-version` does, so that the calls of 9.1 are tried.
	model.ServiceContent.About.ApiVersion, model.ServiceContent.About.Version = "9.1.0.0", "9.1.0"
	if err := model.Create(); err != nil {
		log.Fatal(err)
	}
	defer model.Remove()
	model.Service.Listen = &url.URL{Host: "127.0.0.1:0"}
	model.Service.TLS, model.Service.RegisterEndpoints = new(tls.Config), true
	server := model.Service.NewServer()
	defer server.Close()
	fmt.Println(server.URL.Port())
	_, _ = io.Copy(io.Discard, os.Stdin) // however it ends, the caller has gone
}
