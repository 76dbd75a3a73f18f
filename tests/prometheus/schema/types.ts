// Grafana's dashboard type leaves each panel's options open, so those are named here too.
import type { Dashboard } from "./node_modules/@grafana/schema/dist/types/raw/dashboard/x/types.gen";
import type * as heatmap from "./node_modules/@grafana/schema/dist/types/raw/composable/heatmap/panelcfg/x/types.gen";
import type * as stat from "./node_modules/@grafana/schema/dist/types/raw/composable/stat/panelcfg/x/types.gen";
import type * as table from "./node_modules/@grafana/schema/dist/types/raw/composable/table/panelcfg/x/types.gen";
import type * as timeseries from "./node_modules/@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/types.gen";

export interface Parts {
  dashboard: Dashboard;
  panels: {
    heatmap: { options: heatmap.Options; custom?: heatmap.FieldConfig };
    stat: { options: stat.Options };
    table: { options: table.Options; custom?: table.FieldConfig };
    timeseries: { options: timeseries.Options; custom?: timeseries.FieldConfig };
  };
}
