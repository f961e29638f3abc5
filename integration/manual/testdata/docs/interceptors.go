package manual

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tenure/tenure/runner"
)

var (
	ctx     context.Context
	db      *mongo.Database
	codec   runner.Codec
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	auth    interface {
		Tenant(context.Context) string
		WithTenant(context.Context, string) context.Context
	}
)
