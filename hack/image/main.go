// Command image packs the berth binary as the same image that the Dockerfile makes.
package main

import (
	"flag"
	"log"

	"berth.dev/berth/test/image"
)

func main() {
	binary := flag.String("binary", "", "a static Linux build of berth")
	arch := flag.String("arch", "amd64", "its architecture")
	tag := flag.String("tag", "", "the image's name, as repository:tag")
	out := flag.String("out", "", "the archive to write")
	flag.Parse()

	b := image.New().Copy("/berth", *binary)
	b.Config.Entrypoint, b.Config.User = []string{"/berth"}, "65532:65532"
	if err := b.Write(*out, *tag, *arch); err != nil {
		log.Fatal(err)
	}
}
