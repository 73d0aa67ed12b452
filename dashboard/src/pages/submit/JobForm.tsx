import { Send } from "lucide-react";
import { type SubmitEvent, useState } from "react";
import type { Job, Task } from "../../api/models";
import { useTenantNames } from "../../api/queries";
import { useSession } from "../../api/session";
import { useWrite } from "../../api/writes";
import { parse, pretty } from "../../lib/json";
import { go, jobHref } from "../../lib/route";
import { Button } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Input } from "../../ui/Input";
import { ErrorNotice } from "../../ui/Notice";
import { Segments } from "../../ui/Segments";
import { JsonField, ParameterField } from "./controls";
import { parametersOf, payloadOf, type Texts } from "./parameters";

export function JobForm({ task }: { task: Task }) {
  const parameters = parametersOf(task.parameters);
  const onlyKeywords = !parameters.length && task.parameters.additionalProperties !== false;
  const [texts, setTexts] = useState<Texts>({});
  // Null while the fields are shown.
  const [json, setJson] = useState(onlyKeywords ? "{}" : null);
  const write = useWrite<object, Job>("jobs", { onSuccess: (job) => go(jobHref(job.id)) });

  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const payload = json === null ? payloadOf(parameters, texts) : parse(json.trim() || "{}");
    write.mutate({ job_type: task.name, payload, ...optionsIn(new FormData(event.currentTarget)) });
  }

  const modes = !onlyKeywords && (
    <Segments
      label="Enter the arguments as"
      options={["Form", "JSON"]}
      value={json === null ? "Form" : "JSON"}
      onChange={(mode) => setJson(mode === "Form" ? null : (json ?? pretty(payloadOf(parameters, texts))))}
    />
  );
  return (
    <form className="stack" onSubmit={submit}>
      <Card title="Arguments" aside={modes}>
        <div className="stack padded">
          {json !== null ? (
            <JsonField
              label="Arguments as JSON"
              hint="An object, by parameter name"
              rows={8}
              value={json}
              onChange={setJson}
            />
          ) : parameters.length ? (
            parameters.map((parameter) => (
              <ParameterField
                key={parameter.name}
                parameter={parameter}
                value={texts[parameter.name] ?? ""}
                onChange={(text) => setTexts({ ...texts, [parameter.name]: text })}
              />
            ))
          ) : (
            <p className="muted">This task takes none.</p>
          )}
        </div>
      </Card>
      <Options task={task} />
      <ErrorNotice error={write.error} />
      <div>
        <Button type="submit" icon={Send} primary busy={write.isPending}>
          Submit job
        </Button>
      </div>
    </form>
  );
}

function Options({ task }: { task: Task }) {
  const { admin } = useSession();
  const tenants = useTenantNames()?.slice(0, 200);
  return (
    <Card title="Options">
      <div className="fields padded">
        <Input
          name="priority"
          label="Priority"
          hint="high, normal, low, or -100 to 100"
          placeholder={String(task.priority)}
          suggestions={["high", "normal", "low"]}
        />
        <Input name="delay" label="Delay" hint="In seconds" type="number" min={0} step="any" placeholder="0" />
        {admin && <Input name="tenant" label="Tenant" placeholder="default" suggestions={tenants} />}
        {admin && <Input name="queue" label="Queue" placeholder={task.queue} />}
      </div>
    </Card>
  );
}

function optionsIn(form: FormData) {
  const [priority, delay, tenant, queue] = ["priority", "delay", "tenant", "queue"].map(
    (name) => (form.get(name) as string | null)?.trim() || undefined,
  );
  const numeric = (text?: string) => (text && !Number.isNaN(Number(text)) ? Number(text) : text);
  return { priority: numeric(priority), delay: numeric(delay), tenant, queue };
}
