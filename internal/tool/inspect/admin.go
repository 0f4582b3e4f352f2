package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/pawl/pawl/internal/kafka"
	"github.com/pawl/pawl/status"
)

const maxStatusBytes = 64 << 20

// Statuses reads the status of the group's instances at the admin addresses,
// each HOST:PORT or the URL at which the handler is mounted.
func Statuses(ctx context.Context, group string, addresses []string) ([]status.Consumer, error) {
	var all []status.Consumer
	for _, address := range addresses {
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		base, err := url.Parse(strings.TrimSuffix(address, "/status.json"))
		if err != nil {
			return nil, errors.New("an admin address is neither HOST:PORT nor a URL")
		}
		consumer, err := readStatus(ctx, base.JoinPath("status.json").String())
		if err == nil && consumer.Group != group {
			err = fmt.Errorf("it belongs to group %q", consumer.Group)
		}
		if err != nil {
			return nil, fmt.Errorf("the admin address %s: %w", base.Redacted(), err)
		}
		all = append(all, consumer)
	}
	return all, nil
}

func readStatus(ctx context.Context, address string) (consumer status.Consumer, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafka.RequestTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return consumer, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return consumer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return consumer, fmt.Errorf("it answered %s", response.Status)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxStatusBytes)).Decode(&consumer); err != nil {
		return consumer, fmt.Errorf("its answer is not pawl's status: %w", err)
	}
	return consumer, nil
}
