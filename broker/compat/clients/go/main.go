// Drives franz-go, sarama and kafka-go. The protocol is described in the harness's driver module.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"iter"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
)

type job struct {
	Library, Bootstrap, Topic, Group, Compression string
	ClientID                                      string `json:"client_id"`
	TransactionalID                               string `json:"transactional_id"`
	ShareGroup                                    string `json:"share_group"`
	ReadCommitted                                 bool   `json:"read_committed"`
	Produce                                       bool
	Idempotent                                    *bool
	Partitions                                    []int32
	Offset, Time                                  *int64
	TLS                                           *struct{ CA, Cert, Key string }
	SASL                                          *login
	Config                                        map[string]string
}

type login struct {
	Mechanism, User, Password string
	TokenURL                  string `json:"token_url"`
}

// The client credentials grant.
func (it login) token() string {
	request := must(http.NewRequest("POST", it.TokenURL, strings.NewReader("grant_type=client_credentials")))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.SetBasicAuth(it.User, it.Password)
	reply := must(http.DefaultClient.Do(request))
	defer reply.Body.Close()
	var granted struct {
		Token string `json:"access_token"`
	}
	check(json.NewDecoder(reply.Body).Decode(&granted))
	return granted.Token
}

type input struct {
	Do         string
	Index      int
	Key, Value *string
	Headers    [][2]string
	Partition  *int32
	Timestamp  *int64
}

type line = map[string]any

var output sync.Mutex

func main() {
	var work job
	check(json.Unmarshal([]byte(os.Args[1]), &work))
	switch {
	case work.Library == "franz-go" && work.Produce:
		franzProduce(work)
	case work.ShareGroup != "":
		franzShare(untilInputEnds(), work)
	case work.Library == "franz-go":
		franzConsume(untilInputEnds(), work)
	case work.Library == "kafka-go" && work.Produce:
		kafkaGoProduce(work)
	case work.Library == "kafka-go":
		kafkaGoConsume(untilInputEnds(), work)
	case work.Produce:
		saramaProduce(work)
	default:
		saramaConsume(untilInputEnds(), work)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func emit(fields line) {
	output.Lock()
	defer output.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(fields))
}

func emitRecord(partition int32, offset, timestamp int64, key, value []byte, headers [][2]string) {
	text := func(bytes []byte) any {
		if bytes == nil {
			return nil
		}
		return string(bytes)
	}
	emit(line{
		"partition": partition, "offset": offset, "timestamp": timestamp,
		"key": text(key), "value": text(value), "headers": append([][2]string{}, headers...),
	})
}

func inputs() iter.Seq[input] {
	return func(yield func(input) bool) {
		for decoder := json.NewDecoder(os.Stdin); decoder.More(); {
			var next input
			check(decoder.Decode(&next))
			if !yield(next) {
				return
			}
		}
	}
}

func untilInputEnds() context.Context {
	running, stop := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	return running
}

func bytesOf(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func (work job) tlsConfig() *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(work.TLS.CA)))
	if work.TLS.Cert != "" {
		config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(work.TLS.Cert, work.TLS.Key))}
	}
	return config
}
