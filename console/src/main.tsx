import { QueryClientProvider } from "@tanstack/preact-query";
import { render } from "preact";
import { Route, Switch } from "wouter-preact";
import { client, takeKey } from "./api";
import { useNamespace } from "./location";
import { Shell } from "./parts/Shell";
import { Empty, Heading } from "./parts/states";
import { FunctionScreen } from "./screens/Function";
import { InvocationScreen } from "./screens/Invocation";
import { InvocationsScreen } from "./screens/Invocations";
import { LogsScreen } from "./screens/Logs";
import { OverviewScreen } from "./screens/Overview";
import { PlatformScreen } from "./screens/Platform";
import { TriggersScreen } from "./screens/Triggers";
import { chosenTheme, setTheme } from "./theme";

function App() {
  return (
    <Shell>
      <Switch key={useNamespace()}>
        <Route path="/n/:namespace" component={OverviewScreen} />
        <Route path="/n/:namespace/functions/:name/:tab?">
          {({ name, tab }) => <FunctionScreen key={name} name={name} tab={tab ?? ""} />}
        </Route>
        <Route path="/n/:namespace/invocations" component={InvocationsScreen} />
        <Route path="/n/:namespace/invocations/:id">{({ id }) => <InvocationScreen key={id} id={id} />}</Route>
        <Route path="/n/:namespace/logs" component={LogsScreen} />
        <Route path="/n/:namespace/triggers" component={TriggersScreen} />
        <Route path="/n/:namespace/platform" component={PlatformScreen} />
        <Route>
          <Heading title="No such page" />
          <Empty title="The console has no page at this address" />
        </Route>
      </Switch>
    </Shell>
  );
}

takeKey();
setTheme(chosenTheme());
render(
  <QueryClientProvider client={client}>
    <App />
  </QueryClientProvider>,
  document.body,
);
